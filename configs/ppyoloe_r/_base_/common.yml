# PP-YOLOE-R, for rotated boxes: the model and a fine-tuning recipe.
_BASE_: [../../_base_/coco.yml, ../../_base_/runtime.yml]

# DOTA 1.0's, in the order of the published weights.
class_names: [
  plane, baseball-diamond, bridge, ground-track-field, small-vehicle, large-vehicle, ship,
  tennis-court, basketball-court, storage-tank, soccer-ball-field, roundabout, harbor,
  swimming-pool, helicopter,
]

architecture: PPYOLOE
norm_type: sync_bn
PPYOLOE: {yolo_head: PPYOLOERHead}
CSPResNet: {use_large_stem: true, use_alpha: true}
CustomCSPPAN: {out_channels: [768, 384, 192], act: swish, spp: true, use_alpha: true}
# With the paper's 6, only one or two points of an object learn while its boxes are poor.
RotatedTaskAlignedAssigner: {beta: 2}
MultiClassNMS: {score_threshold: 0.05, nms_threshold: 0.1, nms_top_k: 2000, keep_top_k: -1}

# --data lowers both to suit the images and the machine.
eval_size: [1024, 1024]
crop_size: 1024
epoch: 36
snapshot_epoch: 3
use_ema: true
ema_black_list: [angle_proj_conv.weight]

LearningRate:
  base_lr: 0.008
  reference_batch_size: 8
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 3%, start_factor: 0}

OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9}
  regularizer: {type: L2, factor: 5.0e-4}
  clip_grad_by_norm: 35

TrainReader:
  batch_size: 4
  shuffle: true
  drop_last: true
  sample_transforms:
    - Decode: {}
    - RandomFlip: {}
    - Resize: &fit {keep_ratio: true, interp: 2}  # to eval_size
    - RandomRotatedCrop: {}  # to crop_size
    - Poly2RBox: {filter_mode: edge, filter_threshold: 2}
  batch_transforms:
    - NormalizeImage: &normalize {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
    - PadBatch: &pad {pad_to_stride: 32}

EvalReader:
  batch_size: 2
  sample_transforms: &prepare
    - Decode: {}
    - Resize: *fit
    - NormalizeImage: *normalize
    - Permute: {}
  batch_transforms: [PadBatch: *pad]

TestReader:
  batch_size: 1
  sample_transforms: *prepare
  batch_transforms: [PadBatch: *pad]
