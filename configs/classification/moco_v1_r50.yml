# MoCo v1: pretrain a ResNet-50 on images without labels, with a linear head and no blur.
_BASE_: [moco_v2_r50.yml]

MoCo: {mlp: false, temperature: 0.07}

LearningRate:
  schedulers: [{name: PiecewiseDecay, gamma: 0.1, milestones: [60%, 80%]}]

TrainReader:
  sample_transforms:
    - Decode: {}
    - TwoViews:
        transforms:
          - RandomResizedCrop: {scale: [0.2, 1], interp: 3}
          - RandomGrayscale: {}
          - RandomColorJitter: {prob: 1, hue: 0.4}
          - RandomFlip: {}
    - NormalizeImage: {}
    - Permute: {}
