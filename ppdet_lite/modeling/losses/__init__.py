"""Losses that several families share."""

from ppdet_lite.modeling.losses.classification import VarifocalLoss, focal_loss, varifocal_loss
from ppdet_lite.modeling.losses.regression import DistributionFocalLoss, GIoULoss

__all__ = ["DistributionFocalLoss", "GIoULoss", "VarifocalLoss", "focal_loss", "varifocal_loss"]
