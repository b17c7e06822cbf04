"""Rotations by any angle, and PaddleDetection's other transforms for rotated boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from ppdet_lite.columns import quads
from ppdet_lite.config import Count, Fraction, NonNegative, Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures.columns import box_corners
from ppdet_lite.structures.geometry import Matrix, Size, warp_image
from ppdet_lite.transforms.base import Context, LazyTransform, check_ranges
from ppdet_lite.transforms.geometric import FillValue, RandomFlip
from ppdet_lite.transforms.layout import NoOp, PadGT
from ppdet_lite.transforms.lazy_image import LazyImage
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.objects import clip_objects, tighten_boxes, warp_objects
from ppdet_lite.transforms.resizing import Resize

_Mode = Literal["range", "value"] | None


@register
@dataclass(frozen=True)
class RRotate(LazyTransform):
    """Rotate clockwise by `angle` degrees, and enlarge by `scale`.

    With `auto_bound` the image keeps its size and is first shrunk to fit. Without, it grows.
    """

    scale: Positive = 1.0
    angle: float = 0.0
    fill_value: FillValue = 0.0
    auto_bound: bool = True

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        sides = np.array(sample.size[::-1])
        needed = (abs(_rotation(self.angle, 1)) @ sides).round()
        if self.auto_bound:
            size, scale = sample.size, self.scale * (sides / needed).min()
        else:
            width, height = (needed * self.scale).round().clip(min=1).astype(int).tolist()
            size, scale = (height, width), self.scale
        return _warped(sample, _rotation(self.angle, scale), sides / 2, size, self.fill_value)


@register
@dataclass(frozen=True)
class RandomRRotate(LazyTransform):
    """`RRotate`, with `rotate_prob`. A mode draws from a "range" of two, or a listed "value"."""

    scale: Positive | Sequence[Positive] = 1.0
    scale_mode: _Mode = None
    angle: float | Sequence[float] = 0.0
    angle_mode: _Mode = None
    fill_value: FillValue = 0.0
    rotate_prob: Fraction = 1.0
    auto_bound: bool = True

    def __post_init__(self) -> None:
        for key in ("scale", "angle"):
            shape, mode = np.shape(getattr(self, key)), getattr(self, f"{key}_mode")
            if not {None: shape == (), "range": shape == (2,), "value": any(shape)}[mode]:
                raise ConfigError(
                    f"{key} must be a number, or two numbers with '{key}_mode: range', or a list "
                    f"with '{key}_mode: value'.",
                    key=key,
                )

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        if not context.happens(self.rotate_prob):
            return sample
        scale = _draw(self.scale, self.scale_mode, context)
        angle = _draw(self.angle, self.angle_mode, context)
        return RRotate(scale, angle, self.fill_value, self.auto_bound).apply_lazy(sample, context)


@register
@dataclass(frozen=True)
class RandomRotatedCrop(LazyTransform):
    """Cut out a square of `crop_size`, turned by quarter turns or, with `rotate_prob`, any angle.

    The image is enlarged by a factor in `scale`. With `object_prob` the square holds an object.
    It is never larger than the image's long side.
    """

    __shared__ = ("crop_size",)

    crop_size: Count = 640
    scale: tuple[Positive, Positive] = (0.75, 1.33)
    rotate_prob: Fraction = 0.5
    object_prob: Fraction = 0.8
    fill_value: FillValue = 114

    def __post_init__(self) -> None:
        check_ranges(self, "scale")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        rng, sides = context.rng, np.array(sample.size[::-1])
        scale = np.exp(rng.uniform(*np.log(self.scale)))
        is_slanted = context.happens(self.rotate_prob)
        angle = rng.uniform(0, 360) if is_slanted else context.choose((0, 90, 180, 270))
        side = min(self.crop_size, max(sample.size))
        reach = np.minimum(side / scale, sides) / 2
        centre = rng.uniform(0, sides)
        if len(sample.objects) and context.happens(self.object_prob):
            box = sample.objects.boxes[rng.integers(len(sample.objects))]
            centre = (box[:2] + box[2:]) / 2 + rng.uniform(-reach, reach) / np.sqrt(2)
        centre, size = centre.clip(reach, sides - reach), (side, side)
        return _warped(sample, _rotation(angle, scale), centre, size, self.fill_value)


@register
class RandomRFlip(RandomFlip):
    """`RandomFlip` moves corners too."""


@register
class RResize(Resize):
    """`Resize` moves corners too."""


@register
class Poly2Array(NoOp):
    """Data sets already give corners as an array."""


@register
class PadRGT(PadGT):
    """Collation pads the columns too."""


@register
@dataclass(frozen=True)
class Poly2RBox(LazyTransform):
    """Drop the rotated boxes whose "area" or shorter "edge" is under `filter_threshold`.

    Collation turns corners into angles, in the one convention that the models use.
    """

    filter_threshold: NonNegative = 4
    filter_mode: Literal["area", "edge"] | None = None
    rbox_type: Literal["oc"] = "oc"

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        if self.filter_mode is None or (corners := box_corners(sample.objects)) is None:
            return sample
        sides = np.reshape([quads.smallest_rectangle(one)[2:4] for one in corners], (-1, 2))
        sizes = sides.prod(axis=1) if self.filter_mode == "area" else sides.min(axis=1)
        return sample.select(sizes >= self.filter_threshold)


def _draw(values: float | Sequence[float], mode: _Mode, context: Context) -> float:
    if not isinstance(values, Sequence):
        return values
    if mode == "range":
        return context.rng.uniform(min(values), max(values))
    return context.choose(values)


def _rotation(degrees: float, scale: float) -> Matrix:
    """[2, 2], clockwise on the screen. Rounding keeps quarter turns exact."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]]).round(12) * scale


def _warped(
    sample: LazySample, linear: Matrix, centre: Matrix, size: Size, fill: FillValue
) -> LazySample:
    """Apply `linear` about `centre`, which becomes the centre of an image of `size`."""
    matrix = np.column_stack([linear, np.divide(size[::-1], 2) - linear @ centre])
    sample = sample.normalize()
    pixels = warp_image(sample.image.pixels(), matrix, size, cv2.INTER_LINEAR, fill)
    objects = tighten_boxes(clip_objects(warp_objects(sample.objects, matrix, size), size), size)
    return sample.with_image(LazyImage.of(pixels), objects)
