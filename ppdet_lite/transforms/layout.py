"""Transforms that say how a batch is laid out.

Every family gets the same layout, and each model derives what it needs from that. So most of
these have nothing left to do; they exist so that PaddleDetection's configs stay as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ppdet_lite.config import Count, Fraction, register
from ppdet_lite.transforms.base import BatchEdit, Context, Edit
from ppdet_lite.transforms.draft import Draft


@dataclass(frozen=True)
class _Statement(Edit):
    def edit(self, draft: Draft, context: Context) -> Draft:
        return draft


@register
class Decode(_Statement):
    """A pipeline decodes before its first transform."""


@register
class Permute(_Statement):
    """`HostBatch.image` puts channels first."""


@register
class NormalizeBox(_Statement):
    """A model that wants boxes from 0 to 1 divides them itself."""


@register
class BboxXYXY2XYWH(_Statement):
    """A model that wants centres and sizes converts the corners itself."""


@register
@dataclass(frozen=True)
class PadGT(_Statement):
    """Collation pads the objects and marks the real ones."""

    return_gt_mask: Literal[True] = True


@register
@dataclass(frozen=True)
class Gt2YoloTarget(_Statement):
    """YOLOv3's loss builds its targets. Its head reads this section of the config."""

    anchors: Sequence[tuple[float, float]]
    anchor_masks: Sequence[Sequence[int]]
    downsample_ratios: Sequence[Count]
    num_classes: Count = 80
    iou_thresh: Fraction = 1.0


@register
@dataclass(frozen=True)
class PadBox(_Statement):
    """Collation pads to the fullest image, so no object is dropped, whatever `num_max_boxes` is."""

    num_max_boxes: Count = 50


@register
@dataclass(frozen=True)
class PadBatch(BatchEdit):
    """Collation pads to the largest image; this rounds that up to a multiple, if positive."""

    pad_to_stride: int = 0

    def edit(self, drafts: list[Draft], context: Context) -> list[Draft]:
        return [replace(draft, stride=max(self.pad_to_stride, 1)) for draft in drafts]


@register
@dataclass(frozen=True)
class PadMaskBatch(PadBatch):
    """A model that masks the padding finds it from `im_shape`."""

    return_pad_mask: Literal[True] = True
