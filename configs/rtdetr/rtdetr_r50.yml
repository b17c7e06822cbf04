# RT-DETR on ResNet-50-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/r50.yml, _base_/v1.yml]

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetr_r50vd_6x_coco.pdparams
weights: *coco
