# A linear probe on a frozen LCNet. Set pretrain_weights, such as to those of moco_v2_lcnet.
_BASE_: [lcnet_cls.yml, _base_/probe.yml]

# MoCo's features vary little, so the head needs large weights.
LearningRate: {base_lr: 0.1}
OptimizerBuilder:
  optimizer: {weight_decay: 0}
