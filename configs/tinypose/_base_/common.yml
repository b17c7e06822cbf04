# PP-TinyPose finds the keypoints in one object's box. The data gives the skeleton.
_BASE_: [../../_base_/coco_keypoints.yml, ../../_base_/runtime.yml]

class_names: [person]  # for the published weights
architecture: TopDownHRNet
TopDownHRNet: {width: 40}
LiteHRNet: {network_type: wider_naive, return_idx: [0], freeze_at: -1, freeze_norm: false}
KeyPointMSELoss: {loss_scale: 1}

epoch: 100
snapshot_epoch: 5
use_ema: true

LearningRate:
  base_lr: 0.002
  reference_batch_size: 128
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 3%, start_factor: 0.01}

OptimizerBuilder:
  optimizer: {type: Adam}
  regularizer: false

TrainReader:
  batch_size: 64
  sample_transforms:
    - RandomFlipHalfBodyTransform: {scale: 0.25, rot: 30, upper_body_ids: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
    - AugmentationbyInformantionDropping: {prob_cutout: 0.5, offset_factor: 0.05}
    - TopDownAffine: {use_udp: true}
    - NormalizeImage: &normalize {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}

EvalReader:
  batch_size: 16
  sample_transforms: &prepare
    - TopDownAffine: {use_udp: true}
    - NormalizeImage: *normalize

TestReader:
  batch_size: 1
  sample_transforms: *prepare
