"""Necks, which merge a backbone's feature maps. `out_shape` describes their outputs."""
