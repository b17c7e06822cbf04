# Cascade R-CNN on ResNet-50-vd with FPN, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/fpn.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/cascade_rcnn_r50_vd_fpn_ssld_2x_coco.pdparams
weights: *coco
ResNet: {depth: 50, variant: d, lr_mult_list: [0.05, 0.05, 0.1, 0.15]}
