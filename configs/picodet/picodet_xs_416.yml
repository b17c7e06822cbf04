# PicoDet-XS at 416 pixels, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/xs.yml, _base_/416.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/picodet_xs_416_coco_lcnet.pdparams
weights: *coco
