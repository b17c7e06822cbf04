_BASE_: [ppyoloe_seg_s, _common.yml]

width_mult: 0.25
eval_size: [320, 320]
epoch: 12
LearningRate: {base_lr: 0.004}
PPYOLOEInsHead: {reg_max: 6, static_assigner_epoch: 20%, num_protos: 128}
TaskAlignedAssigner: {beta: 2, topk: 4, is_close_gt: true}

# Thin masks take far longer to learn than boxes, so they are not flipped.
TrainReader:
  sample_transforms: [Decode: {}]
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 2}
    - NormalizeImage: {norm_type: none}
    - Permute: {}
