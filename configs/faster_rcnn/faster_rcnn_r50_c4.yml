# Faster R-CNN on ResNet-50-vd without FPN, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/common.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/faster_rcnn_r50_vd_1x_coco.pdparams
weights: *coco

architecture: FasterRCNN
FasterRCNN:
  backbone: ResNet
  rpn_head: RPNHead
  bbox_head: BBoxHead
  bbox_post_process: BBoxPostProcess
ResNet: {depth: 50, variant: d, num_stages: 3, return_idx: [2]}
RPNHead: {test_proposal: {pre_nms_top_n: 6000}}
BBoxHead: {head: Res5Head, with_pool: true, roi_extractor: {resolution: 14, aligned: true}}
