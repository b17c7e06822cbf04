_BASE_: [detr_r50, _common.yml]

DETR: {backbone: PPHGNetV2}
PPHGNetV2: {arch: S, return_idx: [3], freeze_at: -1, freeze_norm: false}
hidden_dim: 128
DETRTransformer:
  num_queries: 30
  num_encoder_layers: 1
  num_decoder_layers: 2
  dim_feedforward: 256
  nhead: 4

epoch: 100
snapshot_epoch: 20
LearningRate: {base_lr: 0.001}
OptimizerBuilder: {clip_grad_by_norm: 0.1}

eval_size: [96, 128]
TrainReader:
  sample_transforms:
    - Decode: {}
    - RandomFlip: {}
    - Resize: {keep_ratio: false, interp: 1}
EvalReader:
  sample_transforms:
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 1}
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
