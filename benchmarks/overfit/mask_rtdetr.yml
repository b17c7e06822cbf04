_BASE_: [mask_rtdetr_l, _detr.yml]

DETR: {backbone: ResNet}
ResNet: {return_idx: [0, 1, 2]}
depth_mult: 0.34
num_prototypes: 16
num_sample_points: 1024
MaskHybridEncoder: {hidden_dim: 32, use_encoder_idx: [2], mask_feat_channels: [16, 16]}
TransformerLayer: {nhead: 4, dim_feedforward: 128}
MaskRTDETR:
  num_levels: 2
  num_queries: 40
  num_denoising: 20
  num_decoder_layers: 2
  dim_feedforward: 256
  nhead: 4

epoch: 24
snapshot_epoch: 6
LearningRate: {base_lr: 0.003}
