# PP-YOLOE takes pixels standardised with ImageNet's statistics.
_BASE_: [common.yml]

PPYOLOEHead: {static_assigner_epoch: 30%}

TrainReader:
  batch_transforms:
    - BatchRandomResize:
        target_size: [320, 352, 384, 416, 448, 480, 512, 544, 576, 608, 640, 672, 704, 736, 768]
        keep_ratio: false
        random_size: true
        random_interp: true
    - NormalizeImage: &normalize {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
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
