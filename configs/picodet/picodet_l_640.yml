# PicoDet-L at 640 pixels, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/l.yml, _base_/640.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/picodet_l_640_coco_lcnet.pdparams
weights: *coco
