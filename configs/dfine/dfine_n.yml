# D-FINE-N, starting from its authors' COCO detector on Hugging Face (extra `hub`).
_BASE_: [_base_/common.yml]

hidden_dim: 128
depth_mult: 0.5
PPHGNetV2:
  arch: N
  use_lab: true
  return_idx: [2, 3]
  freeze_at: -1
  freeze_norm: false
  lr_mult_list: [0.5, 0.5, 0.5, 0.5, 0.5]
DFINEEncoder: {hidden_dim: 128, expansion: 0.34, use_encoder_idx: [1]}
TransformerLayer: {dim_feedforward: 512}
DFINETransformer: {num_levels: 2, num_decoder_points: 6, num_decoder_layers: 3, dim_feedforward: 512}
LearningRate: {base_lr: 0.0002}

pretrain_weights: &coco hf://ustc-community/dfine-nano-coco
weights: *coco
