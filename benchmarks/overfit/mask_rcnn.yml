_BASE_: [mask_rcnn_r50, _rcnn.yml]

MaskRCNN: {backbone: LCNet}
TwoFCHead: {out_channel: 256}
MaskFeat: {out_channel: 32, num_convs: 3}
