"""What data sets, transforms, metrics and deployment pass to one another, as NumPy arrays."""

from ppdet_lite.structures.classes import Category, ClassAxis, Classes
from ppdet_lite.structures.columns import Column, ColumnTypes
from ppdet_lite.structures.corners import CORNERS, Corners
from ppdet_lite.structures.detections import Detections
from ppdet_lite.structures.keypoints import KEYPOINTS, Keypoints
from ppdet_lite.structures.masks import MASKS, Masks, Rle, Segmentation
from ppdet_lite.structures.samples import IgnoreRegions, Objects, Sample
from ppdet_lite.structures.skeleton import Skeleton

__all__ = [
    "CORNERS",
    "KEYPOINTS",
    "MASKS",
    "Category",
    "ClassAxis",
    "Classes",
    "Column",
    "ColumnTypes",
    "Corners",
    "Detections",
    "IgnoreRegions",
    "Keypoints",
    "Masks",
    "Objects",
    "Rle",
    "Sample",
    "Segmentation",
    "Skeleton",
]
