# PP-YOLO tiny, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyolo_tiny_650e_coco.pdparams
weights: *coco

YOLOv3: {backbone: MobileNetV3, neck: PPYOLOTinyFPN}
MobileNetV3: {model_name: large, scale: 0.5, feature_maps: [7, 13, 16]}
PPYOLOTinyFPN: {spp: true, drop_block: true}
YOLOv3Head:
  anchors: [
    [10, 15], [24, 36], [72, 42], [35, 87], [102, 96], [60, 170], [220, 125], [128, 222], [264, 266],
  ]
YOLOv3Loss: {ignore_thresh: 0.5}
MultiClassNMS: {score_threshold: 0.005, nms_threshold: 0.45, nms_top_k: 1000, keep_top_k: 100}

eval_size: [320, 320]
TrainReader:
  batch_transforms:
    - BatchRandomResize:
        target_size: [224, 256, 288, 320, 352, 384, 416]
        keep_ratio: false
        random_interp: true
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
