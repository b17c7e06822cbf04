DETR: {transformer: RTDETRTransformerv2}
RTDETRTransformerv2: {learnt_init_query: false}
DINOLoss: {use_vfl: true}

EvalReader:
  sample_transforms: &prepare
    - Decode: {}
    - Resize: {keep_ratio: false, interp: 1}  # to eval_size
    - NormalizeImage: {norm_type: none}
    - Permute: {}

TestReader:
  sample_transforms: *prepare
