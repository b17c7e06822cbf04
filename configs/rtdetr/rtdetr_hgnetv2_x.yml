# RT-DETR on PP-HGNetV2-X, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml, _base_/v1.yml]

DETR: {backbone: PPHGNetV2}
PPHGNetV2: {arch: X, lr_mult_list: [0, 0.01, 0.01, 0.01, 0.01]}
HybridEncoder: {hidden_dim: 384}
TransformerLayer: {dim_feedforward: 2048}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetr_hgnetv2_x_6x_coco.pdparams
weights: *coco
