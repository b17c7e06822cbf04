_BASE_: [common.yml]

DETR: {backbone: ResNet}
ResNet:
  depth: 34
  variant: d
  return_idx: [1, 2, 3]
  freeze_at: -1
  freeze_norm: false
HybridEncoder: {expansion: 0.5}
