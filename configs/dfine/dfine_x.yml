# D-FINE-X, starting from its authors' COCO detector on Hugging Face (extra `hub`).
_BASE_: [_base_/common.yml]

PPHGNetV2: {arch: X, lr_mult_list: [0, 0.01, 0.01, 0.01, 0.01]}
DFINEEncoder: {hidden_dim: 384}
TransformerLayer: {dim_feedforward: 2048}
DFINETransformer: {num_decoder_points: [3, 6, 3], reg_scale: 8}

pretrain_weights: &coco hf://ustc-community/dfine-xlarge-coco
weights: *coco
