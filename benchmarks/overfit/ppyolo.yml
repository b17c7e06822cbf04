# PP-YOLOv2's neck, head and NMS, on a small backbone.
_BASE_: [ppyolov2_r50vd_dcn, _common.yml]

YOLOv3: {backbone: MobileNet}
MobileNet: {scale: 0.5}
PPYOLOPAN: {width_mult: 0.125, conv_block_num: 2}
eval_size: [320, 320]
epoch: 25
TrainReader:
  batch_transforms:
    - BatchRandomResize: {target_size: [320], keep_ratio: false, interp: 2}
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
