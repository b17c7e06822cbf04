# PicoDet-L at 416 pixels, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/l.yml, _base_/416.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/picodet_l_416_coco_lcnet.pdparams
weights: *coco
