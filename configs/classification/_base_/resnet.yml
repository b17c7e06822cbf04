# A ResNet as in timm and torchvision, which sees the middle of an image at 224 pixels.
_BASE_: [common.yml]

Classifier: {backbone: ResNet}
ResNet: {variant: b, freeze_at: -1, freeze_norm: false, return_idx: [3]}
num_classes: 1000
eval_size: [224, 224]

epoch: 20
LearningRate: {base_lr: 0.0005}

EvalReader:
  sample_transforms: &prepare
    - Decode: {}
    - CenterCrop: {fraction: 0.95}
    - Resize: {interp: 3}
    - NormalizeImage: {}
    - Permute: {}

TestReader:
  sample_transforms: *prepare
