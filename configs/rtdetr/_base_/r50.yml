_BASE_: [common.yml]

DETR: {backbone: ResNet}
ResNet:
  depth: 50
  variant: d
  return_idx: [1, 2, 3]
  freeze_stem_only: true
  lr_mult_list: [0.1, 0.1, 0.1, 0.1]
