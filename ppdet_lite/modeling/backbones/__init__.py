"""Backbones, which turn an image into feature maps. `out_shape` describes their outputs."""
