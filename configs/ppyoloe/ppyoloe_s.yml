# PP-YOLOE s, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/original.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyoloe_crn_s_300e_coco.pdparams
weights: *coco
width_mult: 0.5
depth_mult: 0.33
