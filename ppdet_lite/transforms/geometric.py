"""Flips, 90-degree rotations, shifts and padding."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from ppdet_lite.config import Between, Fraction, NonNegative, NonNegativeInt, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.transforms.base import Context, LazyTransform
from ppdet_lite.transforms.lazy_image import Fill, Rect
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.reading import Orientation
from ppdet_lite.transforms.resizing import Side, TargetSize, as_size, resize_to_fit

FillValue = float | tuple[float, float, float]

_ROTATIONS = (
    Orientation(transposed=True, flip_x=True),
    Orientation(flip_x=True, flip_y=True),
    Orientation(transposed=True, flip_y=True),
)


def _as_fill(value: FillValue) -> Fill:
    return (value,) * 3 if isinstance(value, int | float) else tuple(value)


@register
@dataclass(frozen=True)
class RandomFlip(LazyTransform):
    """Flip horizontally with `prob` and, independently, vertically with `vertical_prob`."""

    prob: Fraction = 0.5
    vertical_prob: Fraction = 0.0

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        flip = Orientation(False, context.happens(self.prob), context.happens(self.vertical_prob))
        return sample.reorient(flip) if any(flip) else sample


@register
@dataclass(frozen=True)
class RandomRotate90(LazyTransform):
    """With `prob`, rotate by 90, 180 or 270 degrees. By default all four angles are as likely."""

    prob: Fraction = 0.75

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        return sample.reorient(context.choose(_ROTATIONS)) if context.happens(self.prob) else sample


@register
@dataclass(frozen=True)
class RandomShift(LazyTransform):
    """Move the image over a black canvas. Boxes with a side of at most `filter_thr` are dropped."""

    prob: Fraction = 0.5
    max_shift: NonNegativeInt = 32
    filter_thr: NonNegative = 1

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        if not context.happens(self.prob):
            return sample
        x, y = context.rng.integers(-self.max_shift, self.max_shift, 2, endpoint=True).tolist()
        if abs(y) >= sample.size[0] or abs(x) >= sample.size[1]:
            return sample
        visible = Rect.of(sample.size, -x, -y) & Rect.of(sample.size)
        moved = sample.crop(visible).pad(sample.size, max(x, 0), max(y, 0), (0, 0, 0))
        moved = _drop_thin_objects(moved, self.filter_thr)
        return moved if len(moved.objects) else sample


@register
@dataclass(frozen=True)
class RandomExpand(LazyTransform):
    """Pad at random, to up to `ratio` times the size. `prob` is the probability of SKIPPING."""

    ratio: Annotated[float, Between(1)] = 4.0
    prob: Fraction = 0.5
    fill_value: FillValue = (127.5, 127.5, 127.5)

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        if context.happens(self.prob):
            return sample
        ratio = context.rng.uniform(1, self.ratio)
        height, width = (int(side * ratio) for side in sample.size)
        margin = (height - sample.size[0], width - sample.size[1])
        if min(margin) == 0:
            return sample
        y, x = context.rng.integers(margin).tolist()
        fill = _as_fill(self.fill_value)
        if sample.normalization is None and not sample.is_normalized:
            fill = tuple(map(round, fill))  # so that the pixels can stay uint8
        return sample.pad((height, width), x, y, fill)


@register
@dataclass(frozen=True)
class Pad(LazyTransform):
    """Pad to `size`, or else to a multiple of `size_divisor`.

    `pad_mode` puts the image at the top left (0), the centre (1), the bottom right (2),
    or at `offsets`, as x and y (-1).
    """

    size: TargetSize | None = None
    size_divisor: Side = 32
    pad_mode: Literal[-1, 0, 1, 2] = 0
    offsets: tuple[NonNegativeInt, NonNegativeInt] | None = None
    fill_value: FillValue = (127.5, 127.5, 127.5)

    def __post_init__(self) -> None:
        if (self.pad_mode == -1) != (self.offsets is not None):
            raise ConfigError("offsets and pad_mode: -1 go together. Give both.", key="pad_mode")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        height, width = sample.size
        rounded_up = [side + -side % self.size_divisor for side in sample.size]
        size = as_size(self.size or rounded_up)
        margin_y, margin_x = size[0] - height, size[1] - width
        x, y = self.offsets or (margin_x * self.pad_mode // 2, margin_y * self.pad_mode // 2)
        if not (0 <= x <= margin_x and 0 <= y <= margin_y):
            raise ConfigError(
                f"Pad: {sample.source.path} is {width} x {height} pixels at this step and does not "
                f"fit in {size[1]} x {size[0]}. Raise Pad's size, or put a Resize before it."
            )
        if size == sample.size:
            return sample
        padded = sample.pad(size, x, y, _as_fill(self.fill_value))
        return replace(padded, im_shape=(y + height, x + width))


@register
@dataclass(frozen=True)
class PadResize(LazyTransform):
    """Resize to fit in `target_size`, and pad to it. Boxes with a side of 1 pixel are dropped."""

    target_size: TargetSize
    fill_value: FillValue = 114

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        resized = _drop_thin_objects(resize_to_fit(sample, as_size(self.target_size)), 1)
        return Pad(self.target_size, fill_value=self.fill_value).apply_lazy(resized, context)


def _drop_thin_objects(sample: LazySample, limit: float) -> LazySample:
    sides = sample.objects.boxes[:, 2:] - sample.objects.boxes[:, :2]
    return sample.select(sides.min(axis=1) > limit)


def refuse_offset_padding(transforms: Iterable[object]) -> None:
    """Refuse a `Pad` that moves the image: detections are scaled back, but never shifted."""
    for step in transforms:
        if isinstance(step, Pad) and step.pad_mode != 0 and step.offsets != (0, 0):
            raise ConfigError(
                f"Pad's pad_mode {step.pad_mode} moves the image, and so would shift every "
                "detected box. Use pad_mode: 0 outside the TrainReader."
            )
