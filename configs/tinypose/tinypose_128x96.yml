# PP-TinyPose at 128 x 96, starting from PaddlePaddle's model for people.
_BASE_: [_base_/common.yml]

pretrain_weights: &people https://bj.bcebos.com/v1/paddledet/models/keypoint/tinypose_128x96.pdparams
weights: *people
trainsize: [96, 128]  # width and height
