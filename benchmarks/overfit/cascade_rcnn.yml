_BASE_: [cascade_rcnn_r50, _rcnn.yml]

CascadeRCNN: {backbone: LCNet}
CascadeTwoFCHead: {out_channel: 256}
