# Shared by PP-YOLOE and PP-YOLOE+: the model and a fine-tuning recipe.
_BASE_: [../../_base_/coco.yml, ../../_base_/coco_classes.yml, ../../_base_/runtime.yml]

architecture: PPYOLOE
norm_type: sync_bn
CSPResNet: {use_large_stem: true}
CustomCSPPAN: {out_channels: [768, 384, 192], act: swish, spp: true}
MultiClassNMS: {score_threshold: 0.01, nms_threshold: 0.7, nms_top_k: 1000, keep_top_k: 300}

eval_size: [640, 640]
epoch: 80
snapshot_epoch: 5
use_ema: true
ema_black_list: [proj_conv.weight]
custom_black_list: [reduce_mean]

LearningRate:
  base_lr: 0.001
  reference_batch_size: 64
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 6%, start_factor: 0}

OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9}
  regularizer: {type: L2, factor: 5.0e-4}

TrainReader:
  batch_size: 8
  shuffle: true
  drop_last: true
  sample_transforms:
    - Decode: {}
    - RandomDistort: {}
    - RandomExpand: {fill_value: [124, 116, 104]}
    - RandomCrop: {}
    - RandomFlip: {}
