"""Backbones take an image tensor and give the feature maps that their `out_shape` describes."""

from ppdet_lite.modeling.backbones.csp_resnet import CSPResNet
from ppdet_lite.modeling.backbones.lcnet import LCNet
from ppdet_lite.modeling.backbones.resnet import Res5Head, ResNet

__all__ = ["CSPResNet", "LCNet", "Res5Head", "ResNet"]
