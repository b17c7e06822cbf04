# PicoDet's neck and head on a ResNet-18, with no layer frozen. Only the starting weights differ.
_BASE_: [picodet_s_320_bccd]

PicoDet: {backbone: ResNet}
ResNet: {depth: 18, return_idx: [1, 2, 3], freeze_at: -1, freeze_norm: false}

epoch: 2
use_ema: false
compute_threads: 1
worker_num: 0
LearningRate: {base_lr: 0.002}
PicoHeadV2: {static_assigner_epoch: 1}

eval_size: [128, 128]
TrainReader:
  batch_transforms:
    - BatchRandomResize: {target_size: [128], keep_ratio: false, random_interp: false, interp: 2}
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
