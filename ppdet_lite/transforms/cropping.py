"""Random crops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Count, Fraction, NonNegative, Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.base import Context, LazyTransform, check_ranges
from ppdet_lite.transforms.geometric import FillValue, Pad
from ppdet_lite.transforms.lazy_image import Rect
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.objects import box_areas
from ppdet_lite.transforms.resizing import Interp, TargetSize, as_size, scaled_size


@register
@dataclass(frozen=True)
class RandomCrop(LazyTransform):
    """SSD's crop: take the first random window whose IoU with a box reaches a random threshold.

    Objects are kept if their centre is in it. Masks are cropped, whatever `is_mask_crop` says.
    """

    aspect_ratio: tuple[NonNegative, NonNegative] | None = (0.5, 2.0)
    thresholds: Sequence[Fraction] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
    scaling: tuple[Fraction, Fraction] = (0.3, 1.0)
    num_attempts: Count = 50
    allow_no_crop: bool | Literal["Fasle"] = True  # PaddleDetection's SSDLite: a typo, and so true
    cover_all_box: bool = False
    is_mask_crop: bool = False
    ioumode: Literal["iou", "iof"] = "iou"
    prob: Fraction = 1.0

    def __post_init__(self) -> None:
        check_ranges(self, "aspect_ratio", "scaling")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        if not len(sample.objects) or not context.happens(self.prob):
            return sample
        for index in context.rng.permutation(len(self.thresholds) + bool(self.allow_no_crop)):
            if index == len(self.thresholds):
                break
            windows = self._sample_windows(sample.size, context.rng)
            overlaps, kept = self._match_boxes(windows, sample.objects.boxes)
            overlap = overlaps.min(axis=1) if self.cover_all_box else overlaps.max(axis=1)
            accepted = (overlap >= self.thresholds[index]) & kept.any(axis=1)
            if accepted.any():
                first = accepted.argmax()
                cropped = sample.select(kept[first]).crop(Rect(*windows[first].tolist()))
                return cropped if len(cropped.objects) else sample
        return sample

    def _sample_windows(self, size: Size, rng: np.random.Generator) -> NDArray[np.int64]:
        """The windows of all attempts, as x1, y1, x2, y2."""
        full = np.array(size[::-1])
        if self.aspect_ratio is None:
            sides = rng.uniform(*self.scaling, (self.num_attempts, 2)) * full
            sides = sides[sides.max(axis=1) <= 2 * sides.min(axis=1)]
        else:
            scale = rng.uniform(*self.scaling, self.num_attempts).clip(min=1e-6)
            low = np.maximum(self.aspect_ratio[0], scale**2)
            high = np.minimum(self.aspect_ratio[1], scale**-2)
            stretch = np.sqrt(low + (high - low) * rng.random(self.num_attempts))
            sides = np.stack([scale * stretch, scale / stretch], axis=1) * full
        sides = np.minimum(sides, full).astype(np.int64)
        starts = (rng.random(sides.shape) * (full - sides)).astype(np.int64)
        return np.concatenate([starts, starts + sides], axis=1)

    def _match_boxes(
        self, windows: NDArray[np.int64], boxes: NDArray[np.floating]
    ) -> tuple[NDArray[np.floating], NDArray[np.bool_]]:
        """For each window and box: their IoU or IoF, and whether the box would be kept."""
        left, top, right, bottom = windows.T[:, :, None].astype(np.float64)
        x1, y1, x2, y2 = boxes.T
        intersection = np.maximum(np.minimum(x2, right) - np.maximum(x1, left), 0)
        intersection *= np.maximum(np.minimum(y2, bottom) - np.maximum(y1, top), 0)
        total = (x2 - x1) * (y2 - y1)
        if self.ioumode == "iou":
            total = total + (right - left) * (bottom - top) - intersection
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        centred = (left <= x) & (x < right) & (top <= y) & (y < bottom)
        return intersection / np.maximum(total, 1e-10), centred & (intersection > 0)


@register
@dataclass(frozen=True)
class RandomSizeCrop(LazyTransform):
    """Crop a random window with sides between the two sizes. Partly visible objects are kept."""

    min_size: Count
    max_size: Count
    keep_empty: bool = True

    def __post_init__(self) -> None:
        if self.min_size > self.max_size:
            raise ConfigError("min_size is above max_size. Swap the two.", key="min_size")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        full = np.array(sample.size)
        low, high = np.minimum(full, self.min_size), np.minimum(full, self.max_size)
        sides = context.rng.integers(low, high, endpoint=True)
        y, x = context.rng.integers(full - sides, endpoint=True).tolist()
        cropped = sample.crop(Rect.of((int(sides[0]), int(sides[1])), x, y))
        emptied = len(sample.objects) > 0 and len(cropped.objects) == 0
        return sample if emptied and not self.keep_empty else cropped


@dataclass(frozen=True)
class _CropWithSides(RandomCrop):
    """A `RandomCrop` whose windows' sides lie between two lengths in pixels."""

    sides: Size = (1, 1)

    def _sample_windows(self, size: Size, rng: np.random.Generator) -> NDArray[np.int64]:
        full = np.array(size[::-1])
        low, high = np.minimum(full, min(self.sides)), np.minimum(full, max(self.sides))
        sides = rng.integers(low, high, (self.num_attempts, 2), endpoint=True)
        starts = rng.integers(full - sides, endpoint=True)
        return np.concatenate([starts, starts + sides], axis=1)


@register
@dataclass(frozen=True)
class RandomResizeCrop(LazyTransform):
    """With `prob`, resize to one of `resizes`, then crop as `RandomCrop` does.

    One of `cropsizes` gives the range of the window's sides. With `keep_ratio`, the image covers
    the size in the `mode` "short", and fits in it in "long".
    """

    resizes: Sequence[TargetSize]
    cropsizes: Sequence[TargetSize]
    prob: Fraction = 0.5
    mode: Literal["short", "long"] = "short"
    keep_ratio: bool = True
    interp: Interp = 1
    num_attempts: Count = 3
    cover_all_box: bool = False
    thresholds: Sequence[Fraction] = (0.3, 0.5, 0.7)
    is_mask_crop: bool = False
    ioumode: Literal["iou", "iof"] = "iou"

    def __post_init__(self) -> None:
        for key in ("resizes", "cropsizes"):
            if not getattr(self, key):
                raise ConfigError(f"{key} is empty. List a size.", key=key)

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        if not context.happens(self.prob):
            return sample
        size = as_size(context.choose(self.resizes))
        if self.keep_ratio:
            scales = min(size) / min(sample.size), max(size) / max(sample.size)
            size = scaled_size(sample.size, max(scales) if self.mode == "short" else min(scales))
        crop = _CropWithSides(
            thresholds=self.thresholds,
            num_attempts=self.num_attempts,
            allow_no_crop=False,
            cover_all_box=self.cover_all_box,
            ioumode=self.ioumode,
            sides=as_size(context.choose(self.cropsizes)),
        )
        return crop.apply_lazy(sample.resize(size, self.interp), context)


@register
@dataclass(frozen=True)
class RandomScaledCrop(LazyTransform):
    """Large-scale jitter: fit the image in a random multiple of `target_size`, then crop or pad."""

    target_size: TargetSize = 512
    scale_range: tuple[Positive, Positive] = (0.1, 2.0)
    interp: Interp = 1
    fill_value: FillValue = (123.675, 116.28, 103.53)

    def __post_init__(self) -> None:
        check_ranges(self, "scale_range")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        target = as_size(self.target_size)
        fit = min(target[0] / sample.size[0], target[1] / sample.size[1])
        size = scaled_size(sample.size, fit * context.rng.uniform(*self.scale_range))
        y, x = context.rng.integers(np.subtract(size, target).clip(min=1)).tolist()
        cropped = sample.resize(size, self.interp).crop(Rect.of(target, x, y) & Rect.of(size))
        kept = cropped.select(box_areas(cropped.objects.boxes) > 1)
        return Pad(target, fill_value=self.fill_value).apply_lazy(kept, context)
