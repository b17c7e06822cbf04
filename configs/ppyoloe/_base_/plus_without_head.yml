# PP-YOLOE+ takes pixels from 0 to 1, and learns a weight for each 1x1 branch of its backbone.
_BASE_: [common.yml]

CSPResNet: {use_alpha: true}

TrainReader:
  batch_transforms:
    - BatchRandomResize:
        target_size: [320, 352, 384, 416, 448, 480, 512, 544, 576, 608, 640, 672, 704, 736, 768]
        keep_ratio: false
        random_size: true
        random_interp: true
    - NormalizeImage: &normalize {norm_type: none}
    - Permute: {}

EvalReader:
  batch_size: 4
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 2}  # to eval_size
    - NormalizeImage: *normalize
    - Permute: {}

TestReader:
  batch_size: 1
  sample_transforms: *prepare
