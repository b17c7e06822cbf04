# PP-YOLO on ResNet-50-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/r50.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyolo_r50vd_dcn_2x_coco.pdparams
weights: *coco

YOLOv3: {neck: PPYOLOFPN}
PPYOLOFPN: {coord_conv: true, spp: true, drop_block: true}
