# YOLOX-Nano, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/416.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/yolox_nano_300e_coco.pdparams
weights: *coco

depth_mult: 0.33
width_mult: 0.25
CSPDarkNet: {depthwise: true}
YOLOCSPPAN: {depthwise: true}
YOLOXHead: {depthwise: true}
