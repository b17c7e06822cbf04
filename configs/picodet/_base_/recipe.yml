# Shared by both versions of PicoDet: NMS and a fine-tuning recipe.
_BASE_: [../../_base_/coco.yml, ../../_base_/coco_classes.yml, ../../_base_/runtime.yml]

architecture: PicoDet
MultiClassNMS: {score_threshold: 0.025, nms_threshold: 0.6, nms_top_k: 1000, keep_top_k: 100}

epoch: 100
snapshot_epoch: 5
use_ema: true

LearningRate:
  base_lr: 0.01
  reference_batch_size: 16
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 3%, start_factor: 0.1}

OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9}
  regularizer: {type: L2, factor: 4.0e-5}

TrainReader:
  batch_size: 16
  shuffle: true
  drop_last: true
  sample_transforms:
    - Decode: {}
    - RandomCrop: {}
    - RandomFlip: {}
    - RandomDistort: {}

EvalReader:
  batch_size: 8
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 2}  # to eval_size
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}

TestReader:
  batch_size: 1
  sample_transforms: *prepare
