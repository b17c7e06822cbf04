# SSD300 on MobileNet, starting from PaddlePaddle's Pascal VOC detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &voc https://paddledet.bj.bcebos.com/models/ssd_mobilenet_v1_300_120e_voc.pdparams
weights: *voc

SSD: {backbone: MobileNet}
MobileNet: {with_extra_blocks: true, feature_maps: [11, 13, 14, 15, 16, 17]}
SSDHead: {kernel_size: 1, padding: 0}
AnchorGeneratorSSD:
  steps: [0, 0, 0, 0, 0, 0]
  aspect_ratios: [[2], [2, 3], [2, 3], [2, 3], [2, 3], [2, 3]]
  min_sizes: [60, 105, 150, 195, 240, 285]
  max_sizes: [[], 150, 195, 240, 285, 300]

TrainReader:
  batch_transforms:
    - &normalize {NormalizeImage: {mean: [127.5, 127.5, 127.5], std: [127.5, 127.5, 127.5], is_scale: false}}
    - Permute: {}
EvalReader:
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 1}  # to eval_size
    - *normalize
    - Permute: {}
TestReader:
  sample_transforms: *prepare
