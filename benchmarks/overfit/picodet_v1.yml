_BASE_: [picodet_v1_s_320, _common.yml]

epoch: 30
LearningRate: {base_lr: 0.005}
TrainReader:
  sample_transforms: [Decode: {}]
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 2}
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
