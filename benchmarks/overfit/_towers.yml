# New, narrow towers on a frozen ImageNet backbone.
_BASE_: [_common.yml]

pretrain_weights: hf://timm/resnet18.a1_in1k
ResNet: {depth: 18, variant: b, freeze_at: 3}
FPN: {out_channel: 64}
FCOSFeat: {feat_in: 64, feat_out: 64, num_convs: 2}

# A lone object in a crowded image weighs little and is learnt late, so nothing is flipped.
epoch: 12
snapshot_epoch: 6

TrainReader:
  batch_size: 1
  sample_transforms:
    - Decode: {}
    - &resize {Resize: {target_size: [320, 480], keep_ratio: true}}
    - &normalize {NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
    - Permute: {}
EvalReader: &reader
  sample_transforms: [Decode: {}, *resize, *normalize, Permute: {}]
TestReader: *reader
