# PicoDet-S from scratch on a few hundred images, here BCCD's blood cells as COCO JSON:
#   ppdet-lite train -c picodet_s_320_bccd --eval \
#       -o TrainDataset.dataset_dir=path/to/bccd EvalDataset.dataset_dir=path/to/bccd
_BASE_: [picodet_s_320.yml]

pretrain_weights: null
weights: null  # the run's best_model
class_names: null

TrainDataset: {dataset_dir: dataset/bccd, anno_path: coco/train.json, image_dir: JPEGImages}
EvalDataset: {dataset_dir: dataset/bccd, anno_path: coco/val.json, image_dir: JPEGImages}

epoch: 40
snapshot_epoch: 4

# With so few steps, small batches and AdamW reach a far higher AP than the COCO recipe.
LearningRate:
  base_lr: 0.003
  reference_batch_size: 4
  schedulers:
    - {name: CosineDecay}
    - {name: LinearWarmup, epochs: 4%, start_factor: 0.1}
OptimizerBuilder:
  clip_grad_by_norm: 10
  optimizer: {type: AdamW, momentum: null, weight_decay: 0.05}
  regularizer: false
PicoHeadV2:
  static_assigner_epoch: 12%

TrainReader:
  batch_size: 4
  sample_transforms:
    - Decode: {}
    - RandomFlip: {vertical_prob: 0.5}  # microscope slides have no natural orientation
  batch_transforms:
    - BatchRandomResize: {target_size: [288, 320, 352], keep_ratio: false, random_interp: false, interp: 2}
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
