# DEIM's training: more objects in an image for the first half, and a loss for their poor matches.
DFINELoss: {use_mal: true}

LearningRate:
  schedulers:
    - {name: CosineDecay, flat_epochs: 50%, min_lr_ratio: 0.5, last_plateau_epochs: 10%}
    - {name: LinearWarmup, epochs: 3%, start_factor: 0.01}

TrainReader:
  mosaic_epoch: 50%
  transform_schedulers:
    - Mosaic: {start_epoch: 4%}
    - RandomDistort: &strong {start_epoch: 4%, stop_epoch: 90%}
    - RandomExpand: *strong
    - RandomCrop: *strong
  sample_transforms:
    - Decode: {}
    - RandomExpand: {fill_value: [124, 116, 104]}
    - RandomCrop: {prob: 0.8}
    - Mosaic: {prob: 0.5, scale: [0.25, 0.75], shear: [0, 0], mixup_prob: 0.5}
    - RandomDistort: {}
    - RandomFlip: {}
