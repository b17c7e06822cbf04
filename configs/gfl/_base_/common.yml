_BASE_: [towers.yml]

architecture: GFL
GFLHead:
  loss_bbox: {name: GIoULoss, loss_weight: 2.0}
  loss_dfl: {name: DistributionFocalLoss, loss_weight: 0.25}
