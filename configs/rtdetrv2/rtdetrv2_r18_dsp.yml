# RT-DETRv2 on ResNet-18-vd without grid_sample, starting from PaddlePaddle's COCO detector.
_BASE_: [rtdetrv2_r18.yml]

RTDETRTransformerv2: {cross_attn_sampling_method: discrete}

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/rtdetrv2_r18vd_dsp_3x_coco.pdparams
weights: *coco
