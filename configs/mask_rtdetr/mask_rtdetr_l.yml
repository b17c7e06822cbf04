# Mask RT-DETR-L (boxes and masks), starting from PaddlePaddle's COCO model.
_BASE_: [_base_/common.yml]

PPHGNetV2: {arch: L, lr_mult_list: [0, 0.05, 0.05, 0.05, 0.05]}

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/mask_rtdetr_hgnetv2_l_6x_coco.pdparams
weights: *coco
