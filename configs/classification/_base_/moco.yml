# MoCo v2's views and schedule, on the images under dataset/imagenet.
_BASE_: [../../_base_/runtime.yml]

architecture: Encoder
objective: MoCo

TrainDataset: {name: DataFolder, dataset_dir: dataset/imagenet, format: unlabelled}

epoch: 200
LearningRate:
  schedulers: [{name: CosineDecay}]

TrainReader:
  batch_size: 32
  sample_transforms:
    - Decode: {}
    - TwoViews:
        transforms:
          - RandomResizedCrop: {scale: [0.2, 1], interp: 3}  # to eval_size
          - RandomColorJitter: {}
          - RandomGrayscale: {}
          - RandomGaussianBlur: {}
          - RandomFlip: {}
    - NormalizeImage: {}
    - Permute: {}
