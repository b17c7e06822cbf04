# RT-DETRv2 on ResNet-18-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [../rtdetr/_base_/r18.yml, _base_/v2.yml]

RTDETRTransformerv2: {num_decoder_layers: 3}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetrv2_r18vd_120e_coco.pdparams
weights: *coco
