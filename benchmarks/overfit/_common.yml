# A short schedule for eight images. Name it after the model's config in a recipe's _BASE_.
pretrain_weights: null
use_ema: false
log_iter: 20
snapshot_epoch: 5

TrainDataset: {repeat: 10}
epoch: 20

LearningRate:
  base_lr: 0.002
  reference_batch_size: null
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 5%, start_factor: 0.1}

OptimizerBuilder:
  clip_grad_by_norm: 10
  optimizer: {type: AdamW, momentum: null, weight_decay: 0.01}
  regularizer: false

TrainReader:
  batch_size: 4
  sample_transforms:
    - Decode: {}
    - RandomFlip: {}
