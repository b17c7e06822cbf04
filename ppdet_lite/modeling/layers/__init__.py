"""Building blocks that several families share."""

from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.init import per_class

__all__ = ["ConvNorm", "per_class"]
