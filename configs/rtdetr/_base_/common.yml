# Shared by all sizes of RT-DETR: the model and a fine-tuning recipe.
_BASE_: [../../_base_/coco.yml, ../../_base_/coco_classes.yml, ../../_base_/runtime.yml]

architecture: DETR
DETR: {neck: HybridEncoder, detr_head: DINOHead}
norm_type: sync_bn
use_focal_loss: true
legacy_grid: false
TransformerLayer: {dim_feedforward: 1024, activation: gelu}
HungarianMatcher: {matcher_coeff: {class: 2, bbox: 5, giou: 2}}
DETRPostProcess: {num_top_queries: 300, bbox_decode_type: pad}

epoch: 50
snapshot_epoch: 5
use_ema: true
ema_decay: 0.9999
ema_decay_type: exponential

LearningRate:
  base_lr: 0.0001
  reference_batch_size: 8
  schedulers:
    - {name: CosineDecay, min_lr_ratio: 0.1}
    - {name: LinearWarmup, epochs: 3%, start_factor: 0.01}

OptimizerBuilder:
  clip_grad_by_norm: 0.1
  optimizer: {type: AdamW, weight_decay: 0.0001}
  regularizer: false

TrainReader:
  batch_size: 8
  shuffle: true
  drop_last: true
  sample_transforms:
    - Decode: {}
    - RandomDistort: {}
    - RandomExpand: {fill_value: [124, 116, 104]}
    - RandomCrop: {prob: 0.8}
    - RandomFlip: {}
  batch_transforms:
    - BatchRandomResize:
        target_size: [512, 576, 640, 704, 768]
        keep_ratio: false
        random_size: true
        random_interp: true
    - NormalizeImage: {norm_type: none}
    - Permute: {}

eval_size: [640, 640]

EvalReader:
  batch_size: 4
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 2}  # to eval_size
    - NormalizeImage: {norm_type: none}
    - Permute: {}

TestReader:
  batch_size: 1
  sample_transforms: *prepare
