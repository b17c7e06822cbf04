# RT-DETR on ResNet-34-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/r34.yml, _base_/v1.yml]

RTDETRTransformer: {num_decoder_layers: 4}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetr_r34vd_dec4_6x_coco.pdparams
weights: *coco
