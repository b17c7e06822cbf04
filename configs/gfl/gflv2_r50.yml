# GFLv2 on ResNet-50, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/gflv2_r50_fpn_1x_coco.pdparams
weights: *coco
ResNet: {depth: 50}
GFLHead:
  dgqp_module: DGQP
  legacy_scores: false
  loss_class: {name: QualityFocalLoss, use_sigmoid: false}
