_BASE_: [yolov3_mobilenet_v1, _common.yml]

MobileNet: {scale: 0.5}
YOLOv3FPN: {width_mult: 0.25}
eval_size: [320, 320]
TrainReader:
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 2}
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
