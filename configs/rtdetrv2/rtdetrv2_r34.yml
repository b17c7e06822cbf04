# RT-DETRv2 on ResNet-34-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [../rtdetr/_base_/r34.yml, _base_/v2.yml]

RTDETRTransformerv2: {num_decoder_layers: 4}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetrv2_r34vd_120e_coco.pdparams
weights: *coco
