# RT-DETR on PP-HGNetV2-L, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml, _base_/v1.yml]

DETR: {backbone: PPHGNetV2}
PPHGNetV2: {arch: L, lr_mult_list: [0, 0.05, 0.05, 0.05, 0.05]}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetr_hgnetv2_l_6x_coco.pdparams
weights: *coco
