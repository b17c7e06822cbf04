# RT-DETRv2 on ResNet-50-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [../rtdetr/_base_/r50.yml, _base_/v2.yml]

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetrv2_r50vd_6x_coco.pdparams
weights: *coco
