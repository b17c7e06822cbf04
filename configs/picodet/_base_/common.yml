# Shared by all sizes of PicoDet.
_BASE_: [recipe.yml]

PicoDet: {backbone: LCNet, neck: LCPAN, head: PicoHeadV2}
LCPAN: {num_features: 4}
PicoFeat: {num_fpn_stride: 4, share_cls_reg: true, use_se: true}
PicoHeadV2:
  fpn_stride: [8, 16, 32, 64]
  cell_offset: 0.5
  reg_max: 7
  static_assigner_epoch: 30%
  loss_class: {name: VarifocalLoss, use_sigmoid: false}
  loss_bbox: {name: GIoULoss, loss_weight: 2.5}
  loss_dfl: {name: DistributionFocalLoss, loss_weight: 0.5}
