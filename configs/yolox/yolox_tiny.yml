# YOLOX-Tiny, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/416.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/yolox_tiny_300e_coco.pdparams
weights: *coco

depth_mult: 0.33
width_mult: 0.375
