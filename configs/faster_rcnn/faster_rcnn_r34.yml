# Faster R-CNN on ResNet-34-vd with FPN, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/fpn.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/faster_rcnn_r34_vd_fpn_1x_coco.pdparams
weights: *coco
ResNet: {depth: 34, variant: d}
