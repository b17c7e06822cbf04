"""What data sets, transforms, metrics and deployment pass to one another, as NumPy arrays."""

from ppdet_lite.structures.classes import Category, ClassAxis, Classes
from ppdet_lite.structures.columns import Column, ColumnTypes
from ppdet_lite.structures.detections import Detections
from ppdet_lite.structures.samples import IgnoreRegions, Objects, Sample

__all__ = [
    "Category",
    "ClassAxis",
    "Classes",
    "Column",
    "ColumnTypes",
    "Detections",
    "IgnoreRegions",
    "Objects",
    "Sample",
]
