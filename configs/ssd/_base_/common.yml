# Shared by SSD on all backbones: the model and a fine-tuning recipe.
_BASE_: [../../_base_/coco.yml, ../../_base_/runtime.yml]

# Pascal VOC's. Used only for weights that carry no class names, such as the published ones.
class_names: [
  aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse,
  motorbike, person, pottedplant, sheep, sofa, train, tvmonitor,
]

architecture: SSD
BBoxPostProcess: {decode: SSDBox, nms: MultiClassNMS}
MultiClassNMS: {score_threshold: 0.01, nms_threshold: 0.45, nms_top_k: 400, keep_top_k: 200}

eval_size: [300, 300]
epoch: 50
snapshot_epoch: 5

LearningRate:
  base_lr: 0.001
  reference_batch_size: 16
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 4%, start_factor: 0.1}

OptimizerBuilder:
  clip_grad_by_norm: 35
  optimizer: {type: Momentum, momentum: 0.9}
  regularizer: {type: L2, factor: 5.0e-4}

TrainReader:
  batch_size: 16
  sample_transforms:
    - Decode: {}
    - RandomDistort: {}
    - RandomExpand: {fill_value: [120, 120, 120]}
    - RandomCrop: {}
    - RandomFlip: {}
    - Resize: {keep_ratio: false, interp: 1}  # to eval_size

EvalReader: {batch_size: 4}
TestReader: {batch_size: 1}
