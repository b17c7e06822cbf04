# Mask RT-DETR-M (boxes and masks), starting from PaddlePaddle's COCO model.
_BASE_: [_base_/common.yml]

PPHGNetV2: {arch: M, lr_mult_list: [0, 0.1, 0.1, 0.1, 0.1]}
num_prototypes: 128
MaskHybridEncoder: {use_encoder_idx: [2], expansion: 0.5}

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/mask_rtdetr_hgnetv2_m_6x_coco.pdparams
weights: *coco
