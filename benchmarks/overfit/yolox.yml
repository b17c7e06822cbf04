_BASE_: [yolox_tiny, _common.yml]

width_mult: 0.25
eval_size: [320, 320]
epoch: 30
LearningRate: {base_lr: 0.004}
# The IoU loss hardly moves a box that is far too large, as those of small objects start.
YOLOXHead: {l1_epoch: 0}
OptimizerBuilder:
  optimizer: {use_nesterov: null}
TrainReader:
  mosaic_epoch: -1
  sample_transforms: [Decode: {}, RandomFlip: {}, PadResize: {target_size: 320}]
  batch_transforms: []
EvalReader: &reader
  sample_transforms: [Decode: {}, Resize: {keep_ratio: true}, Pad: {size: 320, fill_value: 114}]
TestReader: *reader
