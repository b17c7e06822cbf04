# GFL on ResNet-18-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/gfl_r18vd_1x_coco.pdparams
weights: *coco
ResNet: {depth: 18, variant: d}
