# PP-YOLOE l, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/original.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyoloe_crn_l_300e_coco.pdparams
weights: *coco
width_mult: 1.0
depth_mult: 1.0
