# Shared by all classifiers: ImageNet under dataset/imagenet, and a recipe for a few thousand images.
_BASE_: [../../_base_/runtime.yml]

architecture: Classifier
Classifier: {label_smoothing: 0.1}

TrainDataset: {name: DataFolder, dataset_dir: dataset/imagenet, format: classification, split: train}
EvalDataset: {name: DataFolder, dataset_dir: dataset/imagenet, format: classification, split: val}

LearningRate:
  reference_batch_size: 32
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 5%, start_factor: 0.1}

OptimizerBuilder:
  optimizer: {type: AdamW, weight_decay: 0.05}
  regularizer: false

TrainReader:
  batch_size: 32
  sample_transforms:
    - Decode: {}
    - RandomResizedCrop: {scale: [0.5, 1], interp: 3}  # to eval_size
    - RandomFlip: {}
    - RandomColorJitter: {prob: 0.5}
    - NormalizeImage: {}
    - Permute: {}

EvalReader:
  batch_size: 32
  sample_transforms: &prepare
    - Decode: {}
    - CenterCrop: {fraction: 1}
    - Resize: {interp: 3}
    - NormalizeImage: {}
    - Permute: {}

TestReader:
  batch_size: 1
  sample_transforms: *prepare
