# YOLOv3 on ResNet-50-vd with deformable convolutions, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/yolov3_r50vd_dcn_270e_coco.pdparams
weights: *coco

YOLOv3: {backbone: ResNet}
ResNet:
  depth: 50
  variant: d
  dcn_v2_stages: [3]
  return_idx: [1, 2, 3]
  freeze_at: -1
  freeze_norm: false
