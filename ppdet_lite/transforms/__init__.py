"""Image reading and transforms, shared by training, evaluation and deployment."""

from ppdet_lite.transforms import from_python, rotating, top_down  # noqa: F401  They register.
from ppdet_lite.transforms.base import Context, describe
from ppdet_lite.transforms.cropping import RandomCrop
from ppdet_lite.transforms.geometric import RandomExpand, RandomFlip, RandomRotate90, RandomShift
from ppdet_lite.transforms.host_batch import HostBatch, Normalization
from ppdet_lite.transforms.label_sizes import check_label_sizes, read_sample
from ppdet_lite.transforms.layout import Decode, PadBatch
from ppdet_lite.transforms.mixing import Cutmix, Mixup
from ppdet_lite.transforms.mosaic import Mosaic, RandomMosaic
from ppdet_lite.transforms.occlusion import GridMask, RandomErasingImage
from ppdet_lite.transforms.photometric import (
    AugmentHSV,
    NormalizeImage,
    RandomColorJitter,
    RandomDistort,
    RandomGaussianBlur,
    RandomGrayscale,
)
from ppdet_lite.transforms.pipeline import Pipeline
from ppdet_lite.transforms.reading import (
    choose_pixel_scale,
    find_pixel_scale,
    image_size,
    read_image,
)
from ppdet_lite.transforms.resizing import Resize
from ppdet_lite.transforms.whole_image import CenterCrop, RandomResizedCrop, TwoViews

__all__ = [
    "AugmentHSV",
    "CenterCrop",
    "Context",
    "Cutmix",
    "Decode",
    "GridMask",
    "HostBatch",
    "Mixup",
    "Mosaic",
    "Normalization",
    "NormalizeImage",
    "PadBatch",
    "Pipeline",
    "RandomColorJitter",
    "RandomCrop",
    "RandomDistort",
    "RandomErasingImage",
    "RandomExpand",
    "RandomFlip",
    "RandomGaussianBlur",
    "RandomGrayscale",
    "RandomMosaic",
    "RandomResizedCrop",
    "RandomRotate90",
    "RandomShift",
    "Resize",
    "TwoViews",
    "check_label_sizes",
    "choose_pixel_scale",
    "describe",
    "find_pixel_scale",
    "image_size",
    "read_image",
    "read_sample",
]
