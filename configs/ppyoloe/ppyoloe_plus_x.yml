# PP-YOLOE+ x, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/plus.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyoloe_plus_crn_x_80e_coco.pdparams
weights: *coco
width_mult: 1.25
depth_mult: 1.33
