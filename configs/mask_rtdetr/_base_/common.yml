# Shared by all sizes of Mask RT-DETR: the model, and RT-DETR's fine-tuning recipe.
_BASE_: [../../rtdetr/_base_/common.yml]

DETR: {backbone: PPHGNetV2, neck: MaskHybridEncoder, transformer: MaskRTDETR}
with_mask: true
PPHGNetV2: {return_idx: [0, 1, 2, 3]}
MaskRTDETR: {label_noise_ratio: 0.5, box_noise_scale: 1.0}
DINOHead: {loss: MaskDINOLoss}
MaskDINOLoss: {use_vfl: true, vfl_iou_type: mask}
HungarianMatcher: {matcher_coeff: {class: 4, mask: 5, dice: 5}}
DETRPostProcess: {num_top_queries: 100}

TrainDataset: {data_fields: [image, gt_bbox, gt_class, gt_poly, is_crowd]}
TrainReader: {batch_size: 4}
