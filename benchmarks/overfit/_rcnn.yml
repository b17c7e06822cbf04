# New, narrow heads on a frozen ImageNet backbone, with anchors for small images.
_BASE_: [_common.yml]

pretrain_weights: hf://timm/resnet18.a1_in1k
ResNet: {depth: 18, variant: b, freeze_at: 3}
FPN: {out_channel: 48}
RPNHead:
  anchor_generator: {anchor_sizes: [[12], [32], [64], [128], [256]]}
  train_proposal: {pre_nms_top_n: 300, post_nms_top_n: 300}
  test_proposal: {post_nms_top_n: 300}
BBoxAssigner: {batch_size_per_im: 96, fg_fraction: 0.33}

epoch: 5
snapshot_epoch: 10
LearningRate: {base_lr: 0.001}

TrainReader:
  batch_size: 1
  sample_transforms:
    - Decode: {}
    - RandomFlip: {}
    - &resize {Resize: {target_size: [256, 352], keep_ratio: true}}
    - &normalize {NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
    - Permute: {}
EvalReader: &reader
  sample_transforms: [Decode: {}, *resize, *normalize, Permute: {}]
TestReader: *reader
