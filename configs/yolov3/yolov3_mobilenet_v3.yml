# YOLOv3 on MobileNetV3-Large, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/yolov3_mobilenet_v3_large_270e_coco.pdparams
weights: *coco

YOLOv3: {backbone: MobileNetV3}
MobileNetV3: {model_name: large, feature_maps: [7, 13, 16]}
