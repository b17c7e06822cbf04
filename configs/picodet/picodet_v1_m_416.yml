# The first PicoDet-M at 416 pixels, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/v1.yml, _base_/416.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/picodet_m_416_coco.pdparams
weights: *coco
ESNet:
  channel_ratio: [0.875, 0.5, 1.0, 0.625, 0.5, 0.75, 0.625, 0.625, 0.5, 0.625, 1.0, 0.625, 0.75]
CSPPAN: {out_channels: &width 128}
PicoFeat: {feat_in: *width, feat_out: *width, num_convs: 4}
PicoHead: {feat_in_chan: *width}
