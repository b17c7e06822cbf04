_BASE_: [pyramid.yml]

architecture: FasterRCNN
FasterRCNN:
  backbone: ResNet
  neck: FPN
  rpn_head: RPNHead
  bbox_head: BBoxHead
  bbox_post_process: BBoxPostProcess
BBoxHead: {head: TwoFCHead, roi_extractor: {resolution: 7, aligned: true}}
