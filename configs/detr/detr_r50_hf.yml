# DETR on ResNet-50, starting from its authors' COCO detector on Hugging Face (extra `hub`).
_BASE_: [detr_r50.yml]

pretrain_weights: &coco hf://facebook/detr-resnet-50
weights: *coco
