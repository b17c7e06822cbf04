# MoCo v2: pretrain the backbone of lcnet_cls and PicoDet-S on images without labels.
_BASE_: [_base_/moco.yml]

Encoder: {backbone: LCNet}
LCNet: {scale: 0.75, feature_maps: [5]}
eval_size: [96, 96]

LearningRate:
  base_lr: 0.003
  reference_batch_size: 64
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 3%, start_factor: 0.1}
OptimizerBuilder:
  optimizer: {type: AdamW, weight_decay: 0.05}
  regularizer: false

TrainReader: {batch_size: 64}
