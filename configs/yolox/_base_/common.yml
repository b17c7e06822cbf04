# Shared by all sizes of YOLOX: the model and a fine-tuning recipe. It takes pixels from 0 to 255.
_BASE_: [../../_base_/coco.yml, ../../_base_/coco_classes.yml, ../../_base_/runtime.yml]

architecture: YOLOX
norm_type: sync_bn
use_ema: true
ema_decay_type: exponential

YOLOX: {size_range: null}  # the reader varies the size
YOLOXHead: {l1_epoch: 80%}
MultiClassNMS: {score_threshold: 0.01, nms_threshold: 0.65, nms_top_k: 1000, keep_top_k: 300}

epoch: 50
snapshot_epoch: 5

LearningRate:
  base_lr: 0.01
  reference_batch_size: 64
  schedulers:
    - {name: CosineDecay, min_lr_ratio: 0.05}
    - {name: ExpWarmup, epochs: 4%}

OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9, use_nesterov: true}
  regularizer: {type: L2, factor: 5.0e-4}

TrainReader: {batch_size: 8, mosaic_epoch: 80%}
EvalReader: {batch_size: 4}
TestReader: {batch_size: 1}
