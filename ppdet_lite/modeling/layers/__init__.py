"""Building blocks that several families share."""

from ppdet_lite.modeling.layers.class_rows import per_class
from ppdet_lite.modeling.layers.conv_norm import (
    ConvNorm,
    NormType,
    batch_norm,
    fold_norm,
    group_norm,
    undecayed_batch_norm,
    undecayed_norm,
)
from ppdet_lite.modeling.layers.gates import EffectiveSE, GatedStem, SqueezeExcite
from ppdet_lite.modeling.layers.init import (
    constant_parameter,
    make_divisible,
    predictor,
    prior_bias,
)
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.layers.pyramid import join_upsampled
from ppdet_lite.modeling.layers.rep_vgg import RepVggBlock
from ppdet_lite.modeling.layers.separable import SeparableConv

__all__ = [
    "ConvNorm",
    "EffectiveSE",
    "GatedStem",
    "NormType",
    "RepVggBlock",
    "SeparableConv",
    "SqueezeExcite",
    "batch_norm",
    "constant_parameter",
    "fold_norm",
    "full_precision",
    "group_norm",
    "join_upsampled",
    "make_divisible",
    "per_class",
    "predictor",
    "prior_bias",
    "undecayed_batch_norm",
    "undecayed_norm",
]
