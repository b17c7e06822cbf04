_BASE_: [rtdetr_hgnetv2_l, _common.yml]

PPHGNetV2: {arch: S, lr_mult_list: [1, 1, 1, 1, 1], freeze_at: -1, freeze_norm: false}
hidden_dim: 64
depth_mult: 0.34
HybridEncoder: {hidden_dim: 64, expansion: 0.5}
TransformerLayer: {nhead: 4, dim_feedforward: 128}
RTDETRTransformer:
  num_queries: 50
  num_denoising: 20
  num_decoder_layers: 2
  dim_feedforward: 256
  nhead: 4
DETRPostProcess: {num_top_queries: 100}

epoch: 40
snapshot_epoch: 10
OptimizerBuilder: {clip_grad_by_norm: 0.1}

eval_size: [160, 160]
TrainReader:
  batch_transforms:
    - BatchRandomResize: {target_size: [160], keep_ratio: false, random_interp: false, interp: 2}
    - NormalizeImage: {norm_type: none}
    - Permute: {}
