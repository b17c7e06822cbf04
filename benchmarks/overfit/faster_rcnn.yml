_BASE_: [faster_rcnn_r50, _rcnn.yml]

FasterRCNN: {backbone: LCNet}
TwoFCHead: {out_channel: 256}
