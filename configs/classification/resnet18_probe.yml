# A linear probe on timm's ResNet-18, which stays frozen.
_BASE_: [resnet18_cls.yml, _base_/probe.yml]
