# D-FINE-L, starting from its authors' COCO detector on Hugging Face (extra `hub`).
_BASE_: [_base_/common.yml]

PPHGNetV2: {arch: L, lr_mult_list: [0, 0.05, 0.05, 0.05, 0.05]}
DFINETransformer: {num_decoder_points: [3, 6, 3]}

pretrain_weights: &coco hf://ustc-community/dfine-large-coco
weights: *coco
