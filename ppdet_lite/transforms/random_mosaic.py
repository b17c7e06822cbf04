"""The mosaic that `--data` trains with."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Fraction, Positive, register
from ppdet_lite.structures.geometry import Size, scaling
from ppdet_lite.transforms.base import Context, LazyTransform, check_ranges
from ppdet_lite.transforms.ignoring import objects_with_unlabelled
from ppdet_lite.transforms.lazy_image import LazyImage, Rect
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.mixing import draw_sample
from ppdet_lite.transforms.objects import concat_objects, warp_objects
from ppdet_lite.transforms.resizing import TargetSize, as_size

_OVERSAMPLING = 1.5  # so that the largest size of multi-scale training is still sharp


@register
@dataclass(frozen=True)
class RandomMosaic(LazyTransform):
    """Split the image at a random point, and fill the four parts with crops of four images.

    An object appears `scale` times as large as when its whole image is stretched to `eval_size`.
    One with less than `min_visibility` of its box in the crop is dropped.
    """

    __shared__ = ("eval_size",)

    prob: Fraction = 1.0
    scale: tuple[Positive, Positive] = (0.7, 1.4)
    min_visibility: Fraction = 0.25
    eval_size: TargetSize | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_ranges(self, "scale")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        sample.require_unnormalized(self)
        if not context.happens(self.prob):
            return sample
        height, width = size = self._size(sample)
        y, x = (round(side * context.rng.uniform(0.25, 0.75)) for side in size)
        places = [
            Rect(x1, y1, x2, y2)
            for y1, y2 in ((0, y), (y, height))
            for x1, x2 in ((0, x), (x, width))
        ]
        images = [replace(sample, normalization=None)]
        images += [draw_sample(self, context) for _ in range(3)]
        canvas, parts = np.empty((*size, 3), np.uint8), []
        for place, image in zip(places, images, strict=True):
            tile = self._crop(image, np.divide(place.size, size), context.rng)
            tile = tile.resize(place.size, cv2.INTER_LINEAR)
            place.crop(canvas)[:] = tile.image.pixels()
            shift = scaling(shift=(place.x1, place.y1))
            parts.append(warp_objects(objects_with_unlabelled(tile), shift, size))
        sample = sample.with_image(LazyImage.of(canvas), concat_objects(parts, size))
        # Each tile has become an ignore region for the classes that its own labels lack.
        return replace(sample, source=replace(sample.source, labelled_classes=None))

    def _size(self, sample: LazySample) -> Size:
        sides = (
            np.multiply(as_size(self.eval_size), _OVERSAMPLING) if self.eval_size else sample.size
        )
        return max(round(sides[0]), 4), max(round(sides[1]), 4)

    def _crop(
        self, sample: LazySample, share: NDArray[Any], rng: np.random.Generator
    ) -> LazySample:
        """A random window, for a tile that has this `share` of the mosaic's height and width."""
        scale = max(np.exp(rng.uniform(*np.log(self.scale))), share.max())
        sides = np.rint(share / scale * sample.size).astype(int).clip(min=1)
        y, x = rng.integers(sample.size - sides + 1).tolist()
        window, boxes = Rect.of(tuple(sides.tolist()), x, y), sample.objects.boxes
        inside = boxes.clip(window[:2] * 2, window[2:] * 2)
        visible, whole = (np.prod(one[:, 2:] - one[:, :2], axis=1) for one in (inside, boxes))
        objects = sample.objects.select(visible >= self.min_visibility * whole)
        return replace(sample, objects=objects).crop(window)
