# RT-DETR on ResNet-101-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/r101.yml, _base_/v1.yml]

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetr_r101vd_6x_coco.pdparams
weights: *coco
