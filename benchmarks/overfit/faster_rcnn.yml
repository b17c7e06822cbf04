_BASE_: [faster_rcnn_r50, _rcnn.yml]

TwoFCHead: {out_channel: 256}
