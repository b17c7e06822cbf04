# MoCo v2: pretrain a ResNet-50 on images without labels.
_BASE_: [_base_/moco.yml, _base_/sgd.yml]

Encoder: {backbone: ResNet}
ResNet: {depth: 50, variant: b, freeze_at: -1, freeze_norm: false, return_idx: [3]}
eval_size: [224, 224]

LearningRate: {base_lr: 0.03}
