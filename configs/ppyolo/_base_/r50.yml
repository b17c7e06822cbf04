# ResNet-50-vd with deformable convolutions, a head that predicts IoUs, and Matrix NMS.
_BASE_: [common.yml]

YOLOv3: {backbone: ResNet}
ResNet:
  depth: 50
  variant: d
  dcn_v2_stages: [3]
  return_idx: [1, 2, 3]
  freeze_at: -1
  freeze_norm: false

YOLOv3Head: {iou_aware: true}
YOLOv3Loss: {iou_aware_loss: IouAwareLoss}
YOLOBox: {conf_thresh: 0.01}
BBoxPostProcess: {nms: MatrixNMS}
MatrixNMS: {score_threshold: 0.01, post_threshold: 0.01, keep_top_k: 100}
