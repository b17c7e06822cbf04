# PP-YOLOE-R m, for rotated boxes, starting from PaddlePaddle's DOTA detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &dota https://paddledet.bj.bcebos.com/models/ppyoloe_r_crn_m_3x_dota.pdparams
weights: *dota
width_mult: 0.75
depth_mult: 0.67
