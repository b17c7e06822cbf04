"""Reading images and transforming samples, for training, evaluation and deployment alike."""

from ppdet_lite.transforms.base import BatchTransform, Context, Transform, describe
from ppdet_lite.transforms.cropping import RandomCrop, RandomSizeCrop
from ppdet_lite.transforms.host_batch import HostBatch, Normalization
from ppdet_lite.transforms.labelled import check_label_sizes, read_sample
from ppdet_lite.transforms.layout import (
    BboxXYXY2XYWH,
    Decode,
    Gt2YoloTarget,
    NormalizeBox,
    PadBatch,
    PadBox,
    PadGT,
    PadMaskBatch,
    Permute,
)
from ppdet_lite.transforms.mixing import Mixup, Mosaic
from ppdet_lite.transforms.photometric import AugmentHSV, NormalizeImage, RandomDistort
from ppdet_lite.transforms.pipeline import Pipeline, Prepared, RandomSelect
from ppdet_lite.transforms.placing import Pad, RandomExpand, RandomFlip, RandomRotate90
from ppdet_lite.transforms.reading import find_pixel_scale, image_size, read_image
from ppdet_lite.transforms.resizing import (
    BatchRandomResize,
    RandomResize,
    RandomShortSideResize,
    Resize,
)

__all__ = [
    "AugmentHSV",
    "BatchRandomResize",
    "BatchTransform",
    "BboxXYXY2XYWH",
    "Context",
    "Decode",
    "Gt2YoloTarget",
    "HostBatch",
    "Mixup",
    "Mosaic",
    "Normalization",
    "NormalizeBox",
    "NormalizeImage",
    "Pad",
    "PadBatch",
    "PadBox",
    "PadGT",
    "PadMaskBatch",
    "Permute",
    "Pipeline",
    "Prepared",
    "RandomCrop",
    "RandomDistort",
    "RandomExpand",
    "RandomFlip",
    "RandomResize",
    "RandomRotate90",
    "RandomSelect",
    "RandomShortSideResize",
    "RandomSizeCrop",
    "Resize",
    "Transform",
    "check_label_sizes",
    "describe",
    "find_pixel_scale",
    "image_size",
    "read_image",
    "read_sample",
]
