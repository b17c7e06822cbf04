_BASE_: [../../faster_rcnn/_base_/pyramid.yml, masks.yml]

architecture: MaskRCNN
MaskRCNN:
  backbone: ResNet
  neck: FPN
  rpn_head: RPNHead
  bbox_head: BBoxHead
  bbox_post_process: BBoxPostProcess
  mask_head: MaskHead
BBoxHead: {head: TwoFCHead, roi_extractor: {resolution: 7, aligned: true}}
