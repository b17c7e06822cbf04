"""PaddleDetection's transforms for the layout of a batch.

Every model gets the same layout and derives what it needs from it. So most of these do nothing,
and exist to keep PaddleDetection's configs valid.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from ppdet_lite.config import Between, Count, Fraction, NonNegative, register
from ppdet_lite.transforms.base import Context, LazyBatchTransform, LazyTransform
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.resizing import MAX_SIDE


@dataclass(frozen=True)
class NoOp(LazyTransform):
    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        return sample


@register
class Decode(NoOp):
    """The pipeline decodes each image itself."""


@register
class Permute(NoOp):
    """`HostBatch.image` puts channels first."""


@register
class NormalizeBox(NoOp):
    """A model that needs boxes from 0 to 1 normalises them itself."""


@register
class BboxXYXY2XYWH(NoOp):
    """A model that needs centres and sizes converts the corners itself."""


@register
@dataclass(frozen=True)
class PadGT(NoOp):
    """Collation always pads the objects and returns the `valid` mask."""

    return_gt_mask: Literal[True] = True


@register
@dataclass(frozen=True)
class Gt2YoloTarget(NoOp):
    """YOLOv3's loss builds its own targets. Its head reads these arguments from the config."""

    anchors: Sequence[tuple[float, float]]
    anchor_masks: Sequence[Sequence[int]]
    downsample_ratios: Sequence[Count]
    num_classes: Count = 80
    iou_thresh: Fraction = 1.0


@register
@dataclass(frozen=True)
class Gt2FCOSTarget(NoOp):
    """FCOS's head builds its own targets, and reads these arguments from the config."""

    object_sizes_boundary: Sequence[NonNegative]
    center_sampling_radius: NonNegative
    downsample_ratios: Sequence[Count]
    num_shift: Fraction = 0.5
    multiply_strides_reg_targets: bool = False
    norm_reg_targets: bool = True


@register
@dataclass(frozen=True)
class Gt2GFLTarget(NoOp):
    """GFL's head builds its own targets, and reads these arguments from the config."""

    num_classes: Count = 80
    downsample_ratios: Sequence[Count] = (8, 16, 32, 64, 128)
    grid_cell_scale: NonNegative = 4
    cell_offset: Fraction = 0
    compute_vlr_region: bool = False


@register
@dataclass(frozen=True)
class Poly2Mask(NoOp):
    """A head draws the masks itself, at the resolution that it needs."""

    del_poly: bool = False


@register
@dataclass(frozen=True)
class PadBox(NoOp):
    """Collation pads to the image with the most objects. `num_max_boxes` never drops any."""

    num_max_boxes: Count = 50


@register
@dataclass(frozen=True)
class PadBatch(LazyBatchTransform):
    """Round the batch's height and width up to a multiple of `pad_to_stride`, if positive."""

    pad_to_stride: Annotated[int, Between(-1, MAX_SIDE)] = 0

    def apply_lazy(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        return [replace(sample, stride=max(self.pad_to_stride, 1)) for sample in samples]


@register
@dataclass(frozen=True)
class PadMaskBatch(PadBatch):
    """`PadBatch`, since a model that needs a padding mask derives it from `im_shape`."""

    return_pad_mask: Literal[True] = True
