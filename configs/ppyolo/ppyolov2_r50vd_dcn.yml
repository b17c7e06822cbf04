# PP-YOLOv2 on ResNet-50-vd, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/r50.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyolov2_r50vd_dcn_365e_coco.pdparams
weights: *coco

YOLOv3: {neck: PPYOLOPAN}
PPYOLOPAN: {spp: true, drop_block: true}
YOLOv3Head: {iou_aware_factor: 0.5}

eval_size: [640, 640]
TrainReader:
  batch_transforms:
    - BatchRandomResize:
        target_size: [384, 448, 512, 576, 608, 640, 672, 704, 768]
        keep_ratio: false
        random_interp: true
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
