# RT-DETRv2 on ResNet-101-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [../rtdetr/_base_/r101.yml, _base_/v2.yml]

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetrv2_r101vd_6x_coco.pdparams
weights: *coco
