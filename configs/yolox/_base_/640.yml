# YOLOX at 640 pixels. Images keep their aspect ratio, and are padded with grey.
_BASE_: [common.yml]

eval_size: [640, 640]

TrainReader:
  sample_transforms:
    - Decode: {}
    - Mosaic: {input_dim: 640, scale: [0.5, 1.5], enable_mixup: true}
    - AugmentHSV: {is_bgr: false, hgain: 5, sgain: 30, vgain: 30}
    - PadResize: {target_size: 640}
    - RandomFlip: {}
  batch_transforms:
    - BatchRandomResize: {target_size: [480, 544, 608, 640, 672, 736, 800], keep_ratio: false, interp: 1}
    - Permute: {}

EvalReader:
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: true, interp: 1}  # to eval_size
    - Pad: {size: [640, 640], fill_value: [114, 114, 114]}
    - Permute: {}

TestReader:
  sample_transforms: *prepare
