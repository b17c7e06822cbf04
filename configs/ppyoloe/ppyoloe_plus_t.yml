# PP-YOLOE+ t, starting from PaddlePaddle's COCO detector. It trains with an auxiliary head.
_BASE_: [_base_/plus.yml]

pretrain_weights: &coco https://paddledet.bj.bcebos.com/models/ppyoloe_plus_crn_t_auxhead_300e_coco.pdparams
weights: *coco
width_mult: 0.375
depth_mult: 0.33

architecture: PPYOLOEWithAuxHead
PPYOLOEWithAuxHead: {detach_epoch: 2%}
CustomCSPPAN: {out_channels: [384, 384, 384]}
PPYOLOEHead: {attn_conv: repvgg}
TaskAlignedAssigner: {is_close_gt: true}
SimpleConvHead: {fpn_strides: [32, 16, 8]}
