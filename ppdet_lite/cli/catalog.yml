# benchmarks/zoo.py measures all but the published APs.
processor: AMD EPYC (family 25, model 1, avx2)
figures:
  picodet_xs_320: {ap: 23.5, size: 320x320, parameters: 0.7, gflops: 0.66, milliseconds: 30}
  picodet_xs_416: {ap: 26.2, size: 416x416, parameters: 0.7, gflops: 1.12, milliseconds: 45}
  picodet_s_320: {ap: 29.1, size: 320x320, parameters: 1.19, gflops: 0.96, milliseconds: 35}
  picodet_s_416: {ap: 32.5, size: 416x416, parameters: 1.19, gflops: 1.63, milliseconds: 58}
  picodet_m_320: {ap: 34.4, size: 320x320, parameters: 3.47, gflops: 2.55, milliseconds: 76}
  picodet_m_416: {ap: 37.5, size: 416x416, parameters: 3.47, gflops: 4.3, milliseconds: 124}
  picodet_l_320: {ap: 36.1, size: 320x320, parameters: 5.8, gflops: 4.17, milliseconds: 118}
  picodet_l_416: {ap: 39.4, size: 416x416, parameters: 5.8, gflops: 7.05, milliseconds: 187}
  picodet_l_640: {ap: 42.6, size: 640x640, parameters: 5.8, gflops: 16.68, milliseconds: 409}
  ppyoloe_plus_t: {ap: 39.9, size: 640x640, parameters: 6.07, gflops: 18.18, milliseconds: 213}
  ppyoloe_plus_s: {ap: 43.7, size: 640x640, parameters: 8.08, gflops: 17.27, milliseconds: 275}
  ppyoloe_plus_m: {ap: 49.8, size: 640x640, parameters: 24.13, gflops: 49.77, milliseconds: 449}
  ppyoloe_plus_l: {ap: 52.9, size: 640x640, parameters: 54.08, gflops: 109.88, milliseconds: 1076}
  ppyoloe_plus_x: {ap: 54.7, size: 640x640, parameters: 102.33, gflops: 206.33, milliseconds: 1734}
  ppyoloe_plus_sod_l: {ap: 53.0, size: 640x640, parameters: 87.77, gflops: 139.65, milliseconds: 1874}
  ppyoloe_seg_s: {ap: 42.3, mask_ap: 32.5, size: 640x640, parameters: 9.0, gflops: 28.25, milliseconds: 345}
  ppyoloe_s: {ap: 43.0, size: 640x640, parameters: 8.08, gflops: 17.27, milliseconds: 191}
  ppyoloe_m: {ap: 49.0, size: 640x640, parameters: 24.13, gflops: 49.77, milliseconds: 520}
  ppyoloe_l: {ap: 51.4, size: 640x640, parameters: 54.08, gflops: 109.88, milliseconds: 864}
  ppyoloe_x: {ap: 52.3, size: 640x640, parameters: 102.33, gflops: 206.33, milliseconds: 1555}
  yolov3_mobilenet_v1: {ap: 29.4, size: 608x608, parameters: 24.57, gflops: 44.32, milliseconds: 459}
  yolov3_mobilenet_v3: {ap: 31.4, size: 608x608, parameters: 23.61, gflops: 38.09, milliseconds: 321}
  yolov3_r34: {ap: 36.2, size: 608x608, parameters: 42.31, gflops: 89.55, milliseconds: 553}
  yolov3_darknet53: {ap: 39.1, size: 608x608, parameters: 61.95, gflops: 140.69, milliseconds: 1006}
  yolov3_r50vd_dcn: {ap: 40.6, size: 608x608, parameters: 45.95, gflops: 101.11, milliseconds: 1106}
  ppyolo_tiny: {ap: 20.6, size: 320x320, parameters: 1.09, gflops: 0.58, milliseconds: 31}
  ppyolo_r50vd_dcn: {ap: 45.3, size: 608x608, parameters: 47.05, gflops: 102.0, milliseconds: 1106}
  ppyolov2_r50vd_dcn: {ap: 49.1, size: 640x640, parameters: 54.58, gflops: 120.86, milliseconds: 2077}
  yolox_nano: {ap: 26.1, size: 416x416, parameters: 0.91, gflops: 1.05, milliseconds: 56}
  yolox_tiny: {ap: 32.9, size: 416x416, parameters: 5.06, gflops: 6.41, milliseconds: 111}
  yolox_s: {ap: 40.4, size: 640x640, parameters: 8.97, gflops: 26.69, milliseconds: 404}
  yolox_m: {ap: 46.9, size: 640x640, parameters: 25.33, gflops: 73.53, milliseconds: 883}
  picodet_v1_s_320: {ap: 27.1, size: 320x320, parameters: 0.99, gflops: 0.7, milliseconds: 42}
  picodet_v1_m_416: {ap: 34.8, size: 416x416, parameters: 2.15, gflops: 2.42, milliseconds: 88}
  gfl_r18: {ap: 36.6, size: 800x1088, parameters: 19.45, gflops: 278.13, milliseconds: 1612}
  gflv2_r50: {ap: 41.2, size: 800x1088, parameters: 32.45, gflops: 353.06, milliseconds: 3782}
  fcos_r50: {ap: 42.6, size: 800x1088, parameters: 32.3, gflops: 347.67, milliseconds: 3131}
  retinanet_r50: {ap: 39.1, size: 800x1088, parameters: 33.84, gflops: 403.74, milliseconds: 3649}
  ssd_mobilenet_v1: {ap: 73.8, on_voc: true, size: 300x300, parameters: 5.8, gflops: 2.3, milliseconds: 53}
  ssd_vgg16: {ap: 77.8, on_voc: true, size: 300x300, parameters: 26.29, gflops: 62.75, milliseconds: 538}
  rtdetr_r18: {ap: 46.5, size: 640x640, parameters: 20.18, gflops: 58.4, milliseconds: 763}
  rtdetr_r34: {ap: 48.9, size: 640x640, parameters: 31.44, gflops: 90.51, milliseconds: 916}
  rtdetr_r50_m: {ap: 51.3, size: 640x640, parameters: 36.65, gflops: 97.52, milliseconds: 1118}
  rtdetr_r50: {ap: 53.1, size: 640x640, parameters: 42.94, gflops: 131.75, milliseconds: 1412}
  rtdetr_r101: {ap: 54.3, size: 640x640, parameters: 76.66, gflops: 249.62, milliseconds: 3497}
  rtdetr_hgnetv2_l: {ap: 53.0, size: 640x640, parameters: 32.97, gflops: 105.64, milliseconds: 1843}
  rtdetr_hgnetv2_x: {ap: 54.8, size: 640x640, parameters: 67.47, gflops: 225.02, milliseconds: 2274}
  rtdetr_hgnetv2_h: {ap: 56.3, size: 640x640, parameters: 125.75, gflops: 474.65, milliseconds: 5346}
  rtdetrv2_r18: {ap: 47.9, size: 640x640, parameters: 20.18, gflops: 58.4, milliseconds: 671}
  rtdetrv2_r34: {ap: 49.9, size: 640x640, parameters: 31.44, gflops: 90.51, milliseconds: 638}
  rtdetrv2_r50_m: {ap: 51.9, size: 640x640, parameters: 36.65, gflops: 97.52, milliseconds: 1098}
  rtdetrv2_r50: {ap: 53.4, size: 640x640, parameters: 42.94, gflops: 131.75, milliseconds: 1482}
  rtdetrv2_r101: {ap: 54.3, size: 640x640, parameters: 76.66, gflops: 249.62, milliseconds: 2298}
  rtdetrv2_r18_dsp: {ap: 47.4, size: 640x640, parameters: 20.18, gflops: 58.41, milliseconds: 538}
  dfine_n: {ap: 42.8, size: 640x640, parameters: 3.78, gflops: 7.32, milliseconds: 239}
  dfine_s: {ap: 48.5, size: 640x640, parameters: 10.32, gflops: 25.54, milliseconds: 476}
  dfine_m: {ap: 52.3, size: 640x640, parameters: 19.59, gflops: 57.07, milliseconds: 1049}
  dfine_l: {ap: 54.0, size: 640x640, parameters: 31.29, gflops: 91.64, milliseconds: 1088}
  dfine_x: {ap: 55.8, size: 640x640, parameters: 62.72, gflops: 203.12, milliseconds: 2263}
  mask_rtdetr_s: {ap: 46.1, mask_ap: 41.0, size: 640x640, parameters: 14.63, gflops: 50.03, milliseconds: 747}
  mask_rtdetr_m: {ap: 47.6, mask_ap: 42.7, size: 640x640, parameters: 18.78, gflops: 65.08, milliseconds: 1075}
  mask_rtdetr_l: {ap: 51.2, mask_ap: 45.7, size: 640x640, parameters: 32.82, gflops: 115.15, milliseconds: 1800}
  detr_r50: {ap: 42.3, size: 800x1067, parameters: 41.58, gflops: 162.34, milliseconds: 2654}
  faster_rcnn_r34: {ap: 38.5, size: 800x1088, parameters: 38.82, gflops: 339.08, milliseconds: 4328}
  faster_rcnn_r50: {ap: 42.3, size: 800x1088, parameters: 41.77, gflops: 363.37, milliseconds: 4860}
  faster_rcnn_r101: {ap: 43.0, size: 800x1088, parameters: 60.76, gflops: 492.16, milliseconds: 6212}
  faster_rcnn_r50_c4: {ap: 37.6, size: 800x1067, parameters: 33.86, gflops: 1110.55, milliseconds: 16068}
  cascade_rcnn_r50: {ap: 45.0, size: 800x1088, parameters: 69.41, gflops: 418.64, milliseconds: 6060}
  cascade_mask_rcnn_r50: {ap: 45.7, mask_ap: 39.7, size: 800x1088, parameters: 72.06, gflops: 429.95, milliseconds: 6270}
  mask_rcnn_r50: {ap: 42.7, mask_ap: 38.9, size: 800x1088, parameters: 44.42, gflops: 374.68, milliseconds: 3847}
  mask_rcnn_x101: {ap: 44.6, mask_ap: 39.8, size: 800x1088, parameters: 102.31, gflops: 769.18, milliseconds: 11365}
