_BASE_: [dfine_n, _detr.yml]

DETR: {backbone: ResNet}
ResNet: {return_idx: [1, 2]}
depth_mult: 0.34
DFINEEncoder: {hidden_dim: 64, expansion: 0.5}
TransformerLayer: {nhead: 4, dim_feedforward: 128}
DFINETransformer:
  num_queries: 40
  num_denoising: 20
  num_decoder_layers: 2
  dim_feedforward: 256
  nhead: 4
DETRPostProcess: {num_top_queries: 100}

epoch: 24
snapshot_epoch: 6
LearningRate: {base_lr: 0.003}
