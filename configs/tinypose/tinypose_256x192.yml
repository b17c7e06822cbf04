# PP-TinyPose at 256 x 192, starting from PaddlePaddle's model for people.
_BASE_: [_base_/common.yml]

pretrain_weights: &people https://bj.bcebos.com/v1/paddledet/models/keypoint/tinypose_256x192.pdparams
weights: *people
trainsize: [192, 256]  # width and height
