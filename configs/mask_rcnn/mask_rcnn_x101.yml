# Mask R-CNN on ResNeXt-101-vd with FPN, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/fpn.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/mask_rcnn_x101_vd_64x4d_fpn_2x_coco.pdparams
weights: *coco
ResNet: {depth: 101, variant: d, groups: 64, base_width: 4}
