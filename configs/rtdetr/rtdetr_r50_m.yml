# RT-DETR on ResNet-50-vd (lighter), starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/r50.yml, _base_/v1.yml]

HybridEncoder: {expansion: 0.5}
RTDETRTransformer: {eval_idx: 2}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetr_r50vd_m_6x_coco.pdparams
weights: *coco
