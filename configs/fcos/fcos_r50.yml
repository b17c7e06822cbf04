# FCOS on ResNet-50, starting from PaddlePaddle's COCO detector.
_BASE_: [../gfl/_base_/towers.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/fcos_r50_fpn_iou_multiscale_2x_coco.pdparams
weights: *coco
architecture: FCOS
ResNet: {depth: 50}
FCOSHead: {assigner: FCOSAssigner}
FCOSLoss: {quality: iou}
