"""Backbones take an image tensor and give the feature maps that their `out_shape` describes."""
