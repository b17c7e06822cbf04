# A ResNet-50 classifier, starting from timm's ImageNet weights.
_BASE_: [_base_/resnet.yml]

ResNet: {depth: 50}
pretrain_weights: &imagenet hf://timm/resnet50.a1_in1k
weights: *imagenet
