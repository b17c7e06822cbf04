"""Necks mix a backbone's feature maps, and give those that their `out_shape` describes."""
