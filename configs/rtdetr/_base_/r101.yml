_BASE_: [common.yml]

DETR: {backbone: ResNet}
ResNet:
  depth: 101
  variant: d
  return_idx: [1, 2, 3]
  freeze_stem_only: true
  lr_mult_list: [0.01, 0.01, 0.01, 0.01]
HybridEncoder: {hidden_dim: 384}
TransformerLayer: {dim_feedforward: 2048}
