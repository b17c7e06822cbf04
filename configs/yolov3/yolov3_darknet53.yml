# YOLOv3 on Darknet-53, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/yolov3_darknet53_270e_coco.pdparams
weights: *coco

YOLOv3: {backbone: DarkNet}
