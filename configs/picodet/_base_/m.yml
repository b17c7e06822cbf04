_BASE_: [common.yml]

LCNet: {scale: 1.5}
LCPAN: {out_channels: &width 128}
PicoFeat: {feat_in: *width, feat_out: *width, num_convs: 4}
PicoHeadV2: {feat_in_chan: *width}
