_BASE_: [mask_rcnn_r50, _rcnn.yml]

TwoFCHead: {out_channel: 256}
MaskFeat: {out_channel: 48, num_convs: 3}

# Thin masks take far longer to learn than boxes, so they weigh more and are not flipped.
epoch: 9
loss_weights: {loss_mask: 4}
LearningRate: {base_lr: 0.0015}
TrainReader:
  sample_transforms:
    - Decode: {}
    - Resize: {target_size: [256, 352], keep_ratio: true}
    - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - Permute: {}
