# RT-DETR on PP-HGNetV2-H, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml, _base_/v1.yml]

DETR: {backbone: PPHGNetV2}
PPHGNetV2: {arch: H, lr_mult_list: [0, 0.01, 0.01, 0.01, 0.01]}
HybridEncoder: {hidden_dim: 512, num_encoder_layers: 2}
TransformerLayer: {dim_feedforward: 2048}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetr_hgnetv2_h_6x_coco.pdparams
weights: *coco
