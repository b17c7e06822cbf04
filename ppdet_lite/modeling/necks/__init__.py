"""Necks mix a backbone's feature maps, and give those that their `out_shape` describes."""

from ppdet_lite.modeling.necks.custom_csp_pan import CustomCSPPAN
from ppdet_lite.modeling.necks.pico_pan import CSPPAN, LCPAN

__all__ = ["CSPPAN", "LCPAN", "CustomCSPPAN"]
