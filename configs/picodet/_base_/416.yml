eval_size: [416, 416]

TrainReader:
  batch_transforms:
    - BatchRandomResize:
        target_size: [352, 384, 416, 448, 480]
        keep_ratio: false
        random_size: true
        random_interp: true
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
