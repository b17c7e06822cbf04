# Makes a classifier a linear probe: only its head is trained.
freeze: ['^backbone\.']
Classifier: {dropout: 0, label_smoothing: 0}

epoch: 20
LearningRate: {base_lr: 0.01}

TrainReader:
  sample_transforms:
    - Decode: {}
    - RandomResizedCrop: {scale: [0.6, 1], interp: 3}
    - RandomFlip: {}
    - NormalizeImage: {}
    - Permute: {}
