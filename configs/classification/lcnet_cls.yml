# A classifier on PicoDet-S's backbone at 64 pixels, trained from scratch.
_BASE_: [_base_/common.yml]

Classifier: {backbone: LCNet, dropout: 0.2}
LCNet: {scale: 0.75, feature_maps: [5]}
eval_size: [64, 64]

epoch: 60
LearningRate: {base_lr: 0.003}
