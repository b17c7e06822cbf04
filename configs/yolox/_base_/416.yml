# YOLOX at 416 pixels. Images keep their aspect ratio, and are padded with grey.
_BASE_: [common.yml]

eval_size: [416, 416]

TrainReader:
  sample_transforms:
    - Decode: {}
    - Mosaic: {input_dim: 416, scale: [0.5, 1.5], enable_mixup: false}
    - AugmentHSV: {is_bgr: false, hgain: 5, sgain: 30, vgain: 30}
    - PadResize: {target_size: 416}
    - RandomFlip: {}
  batch_transforms:
    - BatchRandomResize: {target_size: [320, 352, 384, 416, 448, 480, 512], keep_ratio: false, interp: 1}
    - Permute: {}

EvalReader:
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: true, interp: 1}  # to eval_size
    - Pad: {size: [416, 416], fill_value: [114, 114, 114]}
    - Permute: {}

TestReader:
  sample_transforms: *prepare
