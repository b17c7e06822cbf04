# RetinaNet on ResNet-50, starting from PaddlePaddle's COCO detector.
_BASE_: [../_base_/coco.yml, ../_base_/coco_classes.yml, ../_base_/runtime.yml]

pretrain_weights: &coco https://bj.bcebos.com/v1/paddledet/models/retinanet_r50_fpn_2x_coco.pdparams
weights: *coco

architecture: RetinaNet
ResNet: {depth: 50, variant: b, return_idx: [1, 2, 3]}
FPN: {out_channel: 256, extra_stage: 2, has_extra_convs: true, use_c5: false}
RetinaFeat: {norm_type: null}
SmoothL1Loss: {beta: 0}
MultiClassNMS: {score_threshold: 0.05, nms_threshold: 0.5, nms_top_k: 1000, keep_top_k: 100}

epoch: 12
snapshot_epoch: 1

LearningRate:
  base_lr: 0.01
  reference_batch_size: 16
  schedulers:
    - {name: PiecewiseDecay, milestones: [67%, 92%]}
    - {name: LinearWarmup, epochs: 5%, start_factor: 0.01}

OptimizerBuilder:
  clip_grad_by_norm: 35
  optimizer: {type: Momentum, momentum: 0.9}
  regularizer: {type: L2, factor: 1.0e-4}

TrainReader:
  batch_size: 2
  sample_transforms:
    - Decode: {}
    - RandomResize: {target_size: [[640, 1333], [800, 1333]], random_range: true}
    - RandomFlip: {}
    - &normalize {NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
    - Permute: {}
  batch_transforms: &pad [PadBatch: {pad_to_stride: 32}]

EvalReader: &reader
  batch_size: 1
  sample_transforms:
    - Decode: {}
    - Resize: {target_size: [800, 1333], keep_ratio: true}
    - *normalize
    - Permute: {}
  batch_transforms: *pad

TestReader: *reader
