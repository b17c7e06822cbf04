_BASE_: [../../faster_rcnn/_base_/pyramid.yml]

architecture: CascadeRCNN
CascadeRCNN:
  backbone: ResNet
  neck: FPN
  rpn_head: RPNHead
  bbox_head: CascadeHead
  bbox_post_process: BBoxPostProcess
RPNHead: {train_proposal: {post_nms_top_n: 2000}}
CascadeHead: {head: CascadeTwoFCHead, roi_extractor: {resolution: 7, aligned: true}}
RCNNBox: {prior_box_var: [30, 30, 15, 15]}
