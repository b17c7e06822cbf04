# Shared by YOLOv3 and PP-YOLO: the architecture and a fine-tuning recipe.
_BASE_: [../../_base_/coco.yml, ../../_base_/coco_classes.yml, ../../_base_/runtime.yml]

architecture: YOLOv3
norm_type: sync_bn

eval_size: [608, 608]
epoch: 50
snapshot_epoch: 5

LearningRate:
  base_lr: 0.0001
  reference_batch_size: 8
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 4%, start_factor: 0.1}

OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9}
  regularizer: {type: L2, factor: 5.0e-4}

TrainReader:
  batch_size: 8
  mixup_epoch: 80%
  sample_transforms:
    - Decode: {}
    - Mixup: {}
    - RandomDistort: {}
    - RandomExpand: {fill_value: [124, 116, 104]}
    - RandomCrop: {}
    - RandomFlip: {}
  batch_transforms:
    - BatchRandomResize:
        target_size: [320, 352, 384, 416, 448, 480, 512, 544, 576, 608]
        keep_ratio: false
        random_interp: true
    - NormalizeImage: &normalize {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}

EvalReader:
  batch_size: 4
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 2}  # to eval_size
    - NormalizeImage: *normalize
    - Permute: {}

TestReader:
  batch_size: 1
  sample_transforms: *prepare
