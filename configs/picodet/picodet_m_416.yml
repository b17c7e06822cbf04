# PicoDet-M at 416 pixels, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/m.yml, _base_/416.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/picodet_m_416_coco_lcnet.pdparams
weights: *coco
