# RT-DETR on ResNet-18-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/r18.yml, _base_/v1.yml]

RTDETRTransformer: {num_decoder_layers: 3}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetr_r18vd_dec3_6x_coco.pdparams
weights: *coco
