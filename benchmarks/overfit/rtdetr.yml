_BASE_: [rtdetr_r18, _detr.yml]

ResNet: {return_idx: [1, 2]}
depth_mult: 0.34
HybridEncoder: {hidden_dim: 32, use_encoder_idx: [1]}
TransformerLayer: {nhead: 4, dim_feedforward: 128}
RTDETRTransformer:
  num_levels: 2
  num_queries: 40
  num_denoising: 20
  num_decoder_layers: 2
  dim_feedforward: 256
  nhead: 4
DETRPostProcess: {num_top_queries: 100}

epoch: 24
snapshot_epoch: 6
LearningRate: {base_lr: 0.003}
