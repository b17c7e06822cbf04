_BASE_: [mask_rcnn_r50, _rcnn.yml]

TwoFCHead: {out_channel: 256}
MaskFeat: {out_channel: 48, num_convs: 3}
