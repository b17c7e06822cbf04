# YOLOv3 on MobileNet, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/yolov3_mobilenet_v1_270e_coco.pdparams
weights: *coco

YOLOv3: {backbone: MobileNet}
