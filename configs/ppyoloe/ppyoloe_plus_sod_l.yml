# PP-YOLOE+ SOD l, for small objects, starting from PaddlePaddle's COCO detector.
_BASE_: [_base_/plus.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyoloe_plus_sod_crn_l_80e_coco.pdparams
weights: *coco
CustomCSPPAN: {use_trans: true}
PPYOLOEHead:
  reg_range: [-2, 17]
  assigner: {name: TaskAlignedAssigner_CR, center_radius: 1}
