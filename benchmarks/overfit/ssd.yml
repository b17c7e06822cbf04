# The published priors start at 60 pixels, so smaller objects get two finer levels.
_BASE_: [ssd_mobilenet_v1, _common.yml]

MobileNet: {scale: 0.5, with_extra_blocks: false, feature_maps: [5, 11, 13]}
SSDHead: {kernel_size: 3, padding: 1}
AnchorGeneratorSSD:
  aspect_ratios: [[2], [2, 3], [2, 3]]
  min_sizes: [12, 45, 130]
  max_sizes: [45, 130, 300]
TrainReader:
  sample_transforms: [Decode: {}, RandomFlip: {}, Resize: {keep_ratio: false, interp: 1}]
