# A classifier on PicoDet-S's backbone at 64 pixels, trained from scratch.
_BASE_: [_base_/common.yml]

Classifier: {backbone: LCNet, dropout: 0.2}
LCNet: {scale: 0.75, feature_maps: [5], identity_init: true}
eval_size: [64, 64]

epoch: 150
LearningRate: {base_lr: 0.003}

TrainReader:
  sample_transforms:
    - Decode: {}
    - RandomResizedCrop: {scale: [0.4, 1], interp: 3}
    - RandomFlip: {}
    - RandomColorJitter: {}
    - RandomGrayscale: {}  # remove it if colour tells your classes apart
    - NormalizeImage: {}
    - Permute: {}
