# PicoDet-XS at 320 pixels, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/xs.yml, _base_/320.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/picodet_xs_320_coco_lcnet.pdparams
weights: *coco
