"""Transforms that keep a part of an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Count, Fraction, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.base import Context, Edit, check_range
from ppdet_lite.transforms.draft import Draft
from ppdet_lite.transforms.picture import Rect


@register
@dataclass(frozen=True)
class RandomCrop(Edit):
    """SSD's crop: the first random window that overlaps some box by a random threshold.

    The objects whose centres lie in it stay. Masks follow, whatever `is_mask_crop` says.
    """

    aspect_ratio: tuple[NonNegative, NonNegative] | None = (0.5, 2.0)
    thresholds: Sequence[Fraction] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
    scaling: tuple[Fraction, Fraction] = (0.3, 1.0)
    num_attempts: Count = 50
    allow_no_crop: bool = True
    cover_all_box: bool = False
    is_mask_crop: bool = False
    ioumode: Literal["iou", "iof"] = "iou"
    prob: Fraction = 1.0

    def __post_init__(self) -> None:
        check_range(self, "aspect_ratio", "scaling")

    def edit(self, draft: Draft, context: Context) -> Draft:
        if not len(draft.objects) or not context.happens(self.prob):
            return draft
        for index in context.rng.permutation(len(self.thresholds) + self.allow_no_crop):
            if index == len(self.thresholds):
                break
            windows = self._windows(draft.size, context.rng)
            overlaps, kept = self._compare(windows, draft.objects.boxes)
            overlap = overlaps.min(axis=1) if self.cover_all_box else overlaps.max(axis=1)
            fits = (overlap >= self.thresholds[index]) & kept.any(axis=1)
            if fits.any():
                first = fits.argmax()
                survivors = replace(draft, objects=draft.objects.select(kept[first]))
                cropped = survivors.cropped(Rect(*windows[first].tolist()))
                return cropped if len(cropped.objects) else draft
        return draft

    def _windows(self, size: Size, rng: np.random.Generator) -> NDArray[np.int64]:
        """All the attempts at once, as x1, y1, x2, y2."""
        whole = np.array(size[::-1])
        if self.aspect_ratio is None:
            sides = rng.uniform(*self.scaling, (self.num_attempts, 2)) * whole
            sides = sides[sides.max(axis=1) <= 2 * sides.min(axis=1)]
        else:
            scale = rng.uniform(*self.scaling, self.num_attempts).clip(min=1e-6)
            low = np.maximum(self.aspect_ratio[0], scale**2)
            high = np.minimum(self.aspect_ratio[1], scale**-2)
            stretch = np.sqrt(low + (high - low) * rng.random(self.num_attempts))
            sides = np.stack([scale * stretch, scale / stretch], axis=1) * whole
        sides = np.minimum(sides, whole).astype(np.int64)
        starts = (rng.random(sides.shape) * (whole - sides)).astype(np.int64)
        return np.concatenate([starts, starts + sides], axis=1)

    def _compare(
        self, windows: NDArray[np.int64], boxes: NDArray[np.floating]
    ) -> tuple[NDArray[np.floating], NDArray[np.bool_]]:
        """For each window and box: their overlap, and whether the box would stay."""
        left, top, right, bottom = windows.T[:, :, None].astype(np.float64)
        x1, y1, x2, y2 = boxes.T
        shared = np.maximum(np.minimum(x2, right) - np.maximum(x1, left), 0)
        shared *= np.maximum(np.minimum(y2, bottom) - np.maximum(y1, top), 0)
        total = (x2 - x1) * (y2 - y1)
        if self.ioumode == "iou":
            total = total + (right - left) * (bottom - top) - shared
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        centred = (left <= x) & (x < right) & (top <= y) & (y < bottom)
        return shared / np.maximum(total, 1e-10), centred & (shared > 0)


@register
@dataclass(frozen=True)
class RandomSizeCrop(Edit):
    """A window with each side between the two sizes, anywhere. Objects partly in it stay."""

    min_size: Count
    max_size: Count
    keep_empty: bool = True

    def __post_init__(self) -> None:
        if self.min_size > self.max_size:
            raise ConfigError("min_size is above max_size. Swap the two.", key="min_size")

    def edit(self, draft: Draft, context: Context) -> Draft:
        whole = np.array(draft.size)
        least, most = np.minimum(whole, self.min_size), np.minimum(whole, self.max_size)
        sides = context.rng.integers(least, most, endpoint=True)
        y, x = context.rng.integers(whole - sides, endpoint=True).tolist()
        cropped = draft.cropped(Rect.of((int(sides[0]), int(sides[1])), x, y))
        emptied = len(draft.objects) > 0 and len(cropped.objects) == 0
        return draft if emptied and not self.keep_empty else cropped
