# A classifier on PicoDet-S's backbone at 128 pixels, trained from scratch.
_BASE_: [_base_/common.yml]

Classifier: {backbone: LCNet, dropout: 0.2}
LCNet: {scale: 0.75, feature_maps: [5]}
eval_size: [128, 128]

epoch: 100
LearningRate: {base_lr: 0.004}
