_BASE_: [ppyoloe_plus_s, _common.yml]

width_mult: 0.25
eval_size: [320, 320]
TrainReader:
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 2}
    - NormalizeImage: {norm_type: none}
    - Permute: {}
