arch: YOLO
Preprocess:
- type: Resize
  target_size:
  - 32
  - 32
  keep_ratio: false
  interp: 1
- type: NormalizeImage
  mean:
  - 0.485
  - 0.456
  - 0.406
  std:
  - 0.229
  - 0.224
  - 0.225
  is_scale: true
  norm_type: mean_std
- type: Permute
label_list:
- red
- blue
format_version: 1
mode: paddle
metric: COCO
draw_threshold: 0.5
use_dynamic_shape: false
min_subgraph_size: 3
category_ids:
- 1
- 2
outputs: detections
