# A narrow head on a small backbone, with anchors for small images.
_BASE_: [retinanet_r50, _common.yml]

RetinaNet: {backbone: MobileNet}
MobileNet: {scale: 0.5, feature_maps: [5, 11, 13]}
FPN: {out_channel: 64}
RetinaFeat: {feat_in: 64, feat_out: 64, num_convs: 2, norm_type: gn}
RetinaAnchorGenerator: {octave_base_scale: 1.5, scales_per_octave: 2}

TrainReader:
  sample_transforms:
    - Decode: {}
    - RandomFlip: {}
    - &resize {Resize: {target_size: [320, 320], keep_ratio: false}}
    - &normalize {NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
EvalReader: &reader
  sample_transforms: [Decode: {}, *resize, *normalize]
TestReader: *reader
