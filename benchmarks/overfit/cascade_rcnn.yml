_BASE_: [cascade_rcnn_r50, _rcnn.yml]

CascadeTwoFCHead: {out_channel: 256}
