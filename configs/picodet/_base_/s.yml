_BASE_: [common.yml]

LCNet: {scale: 0.75}
LCPAN: {out_channels: &width 96}
PicoFeat: {feat_in: *width, feat_out: *width, num_convs: 2}
PicoHeadV2: {feat_in_chan: *width}
