# PP-YOLOE seg s, for masks in real time, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/plus_without_head.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyoloe_seg_s_80e_coco.pdparams
weights: *coco
width_mult: 0.5
depth_mult: 0.33
PPYOLOE: {yolo_head: PPYOLOEInsHead}
PPYOLOEInsHead: {legacy_targets: false, static_assigner_epoch: 30%}

TrainDataset: {data_fields: [image, gt_bbox, gt_class, gt_poly, is_crowd]}
