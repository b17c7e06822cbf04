_BASE_: [ppyoloe_plus_s, _common.yml]

width_mult: 0.25
eval_size: [320, 320]
epoch: 15
LearningRate: {base_lr: 0.004}
# Boxes start reg_max strides wide, and an object's weight is its IoU to the power beta. With the
# usual 16 and 6, objects of a few pixels are not learnt in so short a run.
PPYOLOEHead: {reg_max: 6, static_assigner_epoch: 20%}
TaskAlignedAssigner: {beta: 2, topk: 4, is_close_gt: true}
TrainReader:
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 2}
    - NormalizeImage: {norm_type: none}
    - Permute: {}
