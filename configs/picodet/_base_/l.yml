_BASE_: [common.yml]

LCNet: {scale: 2.0}
LCPAN: {out_channels: &width 160}
PicoFeat: {feat_in: *width, feat_out: *width, num_convs: 4}
PicoHeadV2: {feat_in_chan: *width}
