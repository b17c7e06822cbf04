# PP-YOLOE+ s with keypoints, starting from PaddlePaddle's COCO detector. The data gives the skeleton.
_BASE_: [_base_/plus.yml, ../_base_/coco_keypoints.yml]

architecture: PPYOLOEPose
pretrain_weights: https://paddledet.bj.bcebos.com/models/ppyoloe_plus_crn_s_80e_coco.pdparams
width_mult: 0.5
depth_mult: 0.33
