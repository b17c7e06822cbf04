# Shared by all sizes of D-FINE: the model, and RT-DETR's fine-tuning recipe.
_BASE_: [../../rtdetr/_base_/common.yml]

DETR: {backbone: PPHGNetV2, neck: DFINEEncoder, transformer: DFINETransformer}
DINOHead: {loss: DFINELoss}

EvalReader:
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 1}  # to eval_size
    - NormalizeImage: {norm_type: none}
    - Permute: {}

TestReader:
  sample_transforms: *prepare
