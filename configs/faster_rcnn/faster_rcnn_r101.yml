# Faster R-CNN on ResNet-101-vd with FPN, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/fpn.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/faster_rcnn_r101_vd_fpn_2x_coco.pdparams
weights: *coco
ResNet: {depth: 101, variant: d}
