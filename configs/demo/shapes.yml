# The config of `ppdet-lite demo`: the smallest PicoDet, trained from scratch on generated shapes.
_BASE_: [../picodet/_base_/xs.yml]

class_names: null
TrainDataset: {dataset_dir: output/demo/data, anno_path: train.json, image_dir: train}
EvalDataset: {dataset_dir: output/demo/data, anno_path: val.json, image_dir: val}

eval_size: [128, 128]
epoch: 12
snapshot_epoch: 4

LearningRate:
  base_lr: 0.004
  reference_batch_size: 8
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 5%, start_factor: 0.1}
OptimizerBuilder:
  clip_grad_by_norm: 10
  optimizer: {type: AdamW, momentum: null, weight_decay: 0.05}
  regularizer: false
PicoHeadV2: {static_assigner_epoch: 25%}

TrainReader:
  batch_size: 8
  sample_transforms:
    - Decode: {}
    - RandomFlip: {}
    - Resize: {target_size: [128, 128], keep_ratio: false, interp: 2}
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
