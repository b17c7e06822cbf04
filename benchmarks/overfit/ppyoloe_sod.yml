_BASE_: [ppyoloe_plus_sod_l, _common.yml]

width_mult: 0.25
depth_mult: 0.33
eval_size: [320, 320]
epoch: 15
LearningRate: {base_lr: 0.004}
CustomCSPPAN: {num_layers: 1, dim_feedforward: 256}
PPYOLOEHead:
  reg_range: [-2, 7]
  static_assigner_epoch: 20%
  assigner: {name: TaskAlignedAssigner_CR, center_radius: 1, beta: 2, topk: 4}
TrainReader:
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 2}
    - NormalizeImage: {norm_type: none}
    - Permute: {}
