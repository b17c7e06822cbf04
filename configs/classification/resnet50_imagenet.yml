# ResNet-50 from scratch, with the classic ImageNet schedule (Goyal et al., 2017).
_BASE_: [_base_/resnet.yml, _base_/sgd.yml]

ResNet: {depth: 50}
Classifier: {label_smoothing: 0, top_k: 5}

epoch: 90
LearningRate:
  base_lr: 0.1
  schedulers:  # at the epochs 30, 60 and 80, after a warm-up of 5
    - {name: PiecewiseDecay, gamma: 0.1, milestones: [33.333%, 66.667%, 88.889%]}
    - {name: LinearWarmup, epochs: 5.556%, start_factor: 0}

TrainReader:
  sample_transforms:
    - Decode: {}
    - RandomResizedCrop: {interp: 3}
    - RandomFlip: {}
    - NormalizeImage: {}
    - Permute: {}

EvalReader:
  sample_transforms: &prepare
    - Decode: {}
    - CenterCrop: {fraction: 0.875}
    - Resize: {interp: 3}
    - NormalizeImage: {}
    - Permute: {}

TestReader:
  sample_transforms: *prepare
