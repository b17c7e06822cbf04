# YOLOX-M, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/640.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/yolox_m_300e_coco.pdparams
weights: *coco

depth_mult: 0.67
width_mult: 0.75
