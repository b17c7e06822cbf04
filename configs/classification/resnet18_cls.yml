# A ResNet-18 classifier, starting from timm's ImageNet weights.
_BASE_: [_base_/resnet.yml]

ResNet: {depth: 18}
pretrain_weights: &imagenet hf://timm/resnet18.a1_in1k
weights: *imagenet
