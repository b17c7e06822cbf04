# Narrow heads on a light backbone, with anchors for small images.
_BASE_: [_common.yml]

LCNet: {scale: 0.5, feature_maps: [2, 3, 4, 5]}
FPN: {out_channel: 32}
RPNHead:
  anchor_generator: {anchor_sizes: [[12], [32], [64], [128], [256]]}
  train_proposal: {pre_nms_top_n: 300, post_nms_top_n: 300}
BBoxAssigner: {batch_size_per_im: 96}

eval_size: [320, 320]
TrainReader:
  batch_size: 2
  sample_transforms:
    - Decode: {}
    - RandomFlip: {}
    - Resize: {}
    - &normalize {NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
    - Permute: {}
EvalReader: &reader
  sample_transforms: [Decode: {}, Resize: {}, *normalize, Permute: {}]
TestReader: *reader
