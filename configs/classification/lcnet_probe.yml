# A linear probe on a frozen LCNet. Set pretrain_weights, such as to those of moco_v2_lcnet.
_BASE_: [lcnet_cls.yml, _base_/probe.yml]
