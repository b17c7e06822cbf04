# The recipe of keypoints.py: a narrow model that learns a few images by heart, with flips.
_BASE_: [overfit/ppyoloe_plus.yml]

architecture: PPYOLOEPose
class_names: null
epoch: 18
