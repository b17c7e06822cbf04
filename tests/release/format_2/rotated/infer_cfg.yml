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
format_version: 2
mode: paddle
metric: COCO
draw_threshold: 0.5
use_dynamic_shape: false
min_subgraph_size: 3
task: RotatedDetection
category_ids:
- 1
- 2
outputs: detections
history:
  run_id: d310071ffc554b64bee33bd1ec4d8df9
  epoch: 0
task_arguments:
  nms_threshold: 0.1
  keep_top_k: -1
  nms_eta: 1.0
sha256:
  model.json: c7355c1d7a179e1bbce731cadfeebf2c515eaeac64ff5165454c29250c1d2c9f
  model.pdiparams: 76ae74d325d5d5359274bd500c94aff66624057575caf5a25c464b78e2695c39
  training_images.bin: eb48161605c48e75a0ab9ec5055d33d02f46d24a96f84d4773e4d4d8d93ce8e1
# As exported: 23e3ca1cd0252797
