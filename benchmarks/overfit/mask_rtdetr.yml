_BASE_: [mask_rtdetr_l, _detr.yml]

DETR: {backbone: ResNet}
ResNet: {return_idx: [0, 1, 2]}
depth_mult: 0.34
num_prototypes: 16
num_sample_points: 1024
MaskHybridEncoder: {hidden_dim: 32, use_encoder_idx: [2], mask_feat_channels: [16, 16]}
TransformerLayer: {nhead: 4, dim_feedforward: 128}
MaskRTDETR:
  mask_enhanced: false  # at this size, the masks of small objects are empty
  num_levels: 2
  num_queries: 40
  num_denoising: 20
  num_decoder_layers: 2
  dim_feedforward: 256
  nhead: 4

eval_size: [128, 128]
TrainReader:
  sample_transforms: [Decode: {}]
  batch_transforms:
    - BatchRandomResize: {target_size: [128], keep_ratio: false, random_interp: false, interp: 1}
    - NormalizeImage: {}
    - Permute: {}

epoch: 20
snapshot_epoch: 5
LearningRate: {base_lr: 0.003}
