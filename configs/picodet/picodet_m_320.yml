# PicoDet-M at 320 pixels, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/m.yml, _base_/320.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/picodet_m_320_coco_lcnet.pdparams
weights: *coco
