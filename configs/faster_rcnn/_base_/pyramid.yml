# RoIs are pooled from a feature pyramid.
_BASE_: [common.yml]

FPN: {out_channel: 256}
RPNHead:
  anchor_generator: {strides: [4, 8, 16, 32, 64], anchor_sizes: [[32], [64], [128], [256], [512]]}
  train_proposal: {pre_nms_top_n: 2000, post_nms_top_n: 1000}
  test_proposal: {pre_nms_top_n: 1000}

TrainReader: &padded
  batch_transforms: [PadBatch: {pad_to_stride: 32}]
EvalReader: *padded
TestReader: *padded
