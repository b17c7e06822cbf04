# PicoDet-L at 320 pixels, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/l.yml, _base_/320.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/picodet_l_320_coco_lcnet.pdparams
weights: *coco
