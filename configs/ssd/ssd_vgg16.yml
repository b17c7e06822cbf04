# SSD300 on VGG-16, starting from PaddlePaddle's Pascal VOC detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &voc https://paddledet.bj.bcebos.com/models/ssd_vgg16_300_240e_voc.pdparams
weights: *voc

SSD: {backbone: VGG}
AnchorGeneratorSSD: {min_max_aspect_ratios_order: true}

TrainReader:
  batch_transforms:
    - &normalize {NormalizeImage: {mean: [104, 117, 123], std: [1, 1, 1], is_scale: false}}
    - Permute: {}
EvalReader:
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 1}  # to eval_size
    - *normalize
    - Permute: {}
TestReader:
  sample_transforms: *prepare
