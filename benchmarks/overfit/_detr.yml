# A frozen timm backbone, so that the many steps which a transformer needs are cheap.
_BASE_: [_common.yml]

pretrain_weights: hf://timm/resnet18.a1_in1k
ResNet: {depth: 18, variant: b, num_stages: 3, freeze_at: 2, freeze_norm: true}
hidden_dim: 64
log_iter: 50
OptimizerBuilder: {clip_grad_by_norm: 0.1}
TrainDataset: {repeat: 50}

eval_size: [96, 96]
TrainReader:
  batch_size: 8
  cache_mb: 50
  batch_transforms:
    - BatchRandomResize: {target_size: [96], keep_ratio: false, random_interp: false, interp: 1}
    - NormalizeImage: {}
    - Permute: {}
EvalReader:
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 1}
    - NormalizeImage: {}
    - Permute: {}
TestReader:
  sample_transforms: *prepare
