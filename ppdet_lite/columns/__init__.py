"""The built-in columns: masks, keypoints and the corners of rotated boxes."""

from ppdet_lite.columns.corners import CORNERS, Corners
from ppdet_lite.columns.keypoints import KEYPOINTS, Keypoints
from ppdet_lite.columns.masks import MASKS, Masks, Rle, Segmentation
from ppdet_lite.columns.skeleton import Skeleton

__all__ = [
    "CORNERS",
    "KEYPOINTS",
    "MASKS",
    "Corners",
    "Keypoints",
    "Masks",
    "Rle",
    "Segmentation",
    "Skeleton",
]
