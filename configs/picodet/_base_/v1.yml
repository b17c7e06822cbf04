# Shared by all sizes of the first PicoDet.
_BASE_: [recipe.yml]

PicoDet: {backbone: ESNet, neck: CSPPAN, head: PicoHead}
CSPPAN: {num_features: 4}
PicoFeat: {num_fpn_stride: 4, share_cls_reg: true}
PicoHead:
  fpn_stride: [8, 16, 32, 64]
  cell_offset: 0.5
  reg_max: 7
  assigner: {name: SimOTAAssigner, iou_weight: 6}
  loss_bbox: {name: GIoULoss, loss_weight: 2.0}
  loss_dfl: {name: DistributionFocalLoss, loss_weight: 0.25}
