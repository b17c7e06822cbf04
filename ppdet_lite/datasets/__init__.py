"""Data sets: one reader for each label format, over one store."""

from ppdet_lite.datasets.coco import COCODataSet
from ppdet_lite.datasets.dataset import Dataset, LabelledDataset
from ppdet_lite.datasets.folder import ImageFolder
from ppdet_lite.datasets.paths import find_images
from ppdet_lite.datasets.voc import VOCDataSet

__all__ = ["COCODataSet", "Dataset", "ImageFolder", "LabelledDataset", "VOCDataSet", "find_images"]
