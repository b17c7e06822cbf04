# D-FINE-S, starting from its authors' COCO detector on Hugging Face (extra `hub`).
_BASE_: [_base_/common.yml]

depth_mult: 0.34
PPHGNetV2:
  arch: N
  use_lab: true
  freeze_at: -1
  freeze_norm: false
  lr_mult_list: [0.5, 0.5, 0.5, 0.5, 0.5]
DFINEEncoder: {expansion: 0.5}
DFINETransformer: {num_decoder_points: [3, 6, 3], num_decoder_layers: 3}

pretrain_weights: &coco hf://ustc-community/dfine-small-coco
weights: *coco
