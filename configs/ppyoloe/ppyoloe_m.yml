# PP-YOLOE m, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/original.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyoloe_crn_m_300e_coco.pdparams
weights: *coco
width_mult: 0.75
depth_mult: 0.67
