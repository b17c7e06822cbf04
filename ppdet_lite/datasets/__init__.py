"""Data sets: one reader for each label format, over one store."""

from ppdet_lite.datasets.coco import COCODataSet
from ppdet_lite.datasets.data_folder import DataFolder
from ppdet_lite.datasets.dataset import Dataset, LabelledDataset
from ppdet_lite.datasets.evaluation import evaluation_dataset, evaluation_datasets
from ppdet_lite.datasets.folder import ImageFolder
from ppdet_lite.datasets.paths import find_images
from ppdet_lite.datasets.voc import VOCDataSet

__all__ = [
    "COCODataSet",
    "DataFolder",
    "Dataset",
    "ImageFolder",
    "LabelledDataset",
    "VOCDataSet",
    "evaluation_dataset",
    "evaluation_datasets",
    "find_images",
]
