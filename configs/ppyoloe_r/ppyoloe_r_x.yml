# PP-YOLOE-R x, for rotated boxes, starting from PaddlePaddle's DOTA detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &dota https://paddledet.bj.bcebos.com/models/ppyoloe_r_crn_x_3x_dota.pdparams
weights: *dota
width_mult: 1.25
depth_mult: 1.33
