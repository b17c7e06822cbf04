_BASE_: [detr_r50, _detr.yml]

ResNet: {return_idx: [2]}
DETRTransformer:
  num_queries: 24
  num_encoder_layers: 1
  num_decoder_layers: 2
  dim_feedforward: 256
  nhead: 4
  dropout: 0.01

epoch: 24
snapshot_epoch: 6
