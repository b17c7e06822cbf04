# RT-DETRv2 on ResNet-50-vd (lighter), starting from PaddlePaddle's COCO detector.
_BASE_: [../rtdetr/_base_/r50.yml, _base_/v2.yml]

HybridEncoder: {expansion: 0.5}
RTDETRTransformerv2: {eval_idx: 2}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetrv2_r50vd_m_7x_coco.pdparams
weights: *coco
