# D-FINE-M, starting from its authors' COCO detector on Hugging Face (extra `hub`).
_BASE_: [_base_/common.yml]

depth_mult: 0.67
PPHGNetV2:
  arch: M
  use_lab: true
  freeze_at: -1
  freeze_norm: false
  lr_mult_list: [0.1, 0.1, 0.1, 0.1, 0.1]
DFINETransformer: {num_decoder_points: [3, 6, 3], num_decoder_layers: 4}

pretrain_weights: &coco hf://ustc-community/dfine-medium-coco
weights: *coco
