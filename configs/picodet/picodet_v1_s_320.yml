# The first PicoDet-S at 320 pixels, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/v1.yml, _base_/320.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/picodet_s_320_coco.pdparams
weights: *coco
ESNet:
  scale: 0.75
  channel_ratio: [0.875, 0.5, 0.5, 0.5, 0.625, 0.5, 0.625, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5]
CSPPAN: {out_channels: &width 96}
PicoFeat: {feat_in: *width, feat_out: *width, num_convs: 2}
PicoHead: {feat_in_chan: *width}
