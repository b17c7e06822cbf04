"""Mosaics of four images: YOLOX's, and the one that `--data` trains with."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Fraction, Positive, register
from ppdet_lite.structures import Objects
from ppdet_lite.structures.geometry import Matrix, Size, scaling, warp_image
from ppdet_lite.transforms.base import Context, LazyTransform, check_ranges
from ppdet_lite.transforms.ignoring import objects_with_unlabelled
from ppdet_lite.transforms.lazy_image import LazyImage, Rect
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.mixing import blend, draw_sample
from ppdet_lite.transforms.objects import (
    box_areas,
    clip_objects,
    concat_objects,
    tighten_boxes,
    warp_objects,
)
from ppdet_lite.transforms.reading import Orientation
from ppdet_lite.transforms.resizing import TargetSize, as_size, resize_to_fit

_GREY = 114
_OVERSAMPLING = 1.5  # so that the largest size of multi-scale training is still sharp


@register
@dataclass(frozen=True)
class Mosaic(LazyTransform):
    """YOLOX's mosaic: tile four images, warp them to `input_dim`, and blend in a fifth.

    `degrees` and `shear` are angles, and `translate` is a fraction of the size.
    """

    prob: Fraction = 1.0
    input_dim: TargetSize = (640, 640)
    degrees: tuple[float, float] = (-10, 10)
    translate: tuple[float, float] = (-0.1, 0.1)
    scale: tuple[Positive, Positive] = (0.1, 2)
    shear: tuple[float, float] = (-2, 2)
    enable_mixup: bool = True
    mixup_prob: Fraction = 1.0
    mixup_scale: tuple[Positive, Positive] = (0.5, 1.5)

    def __post_init__(self) -> None:
        check_ranges(self, "degrees", "translate", "scale", "shear", "mixup_scale")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        sample.require_unnormalized(self)
        if not context.happens(self.prob):
            return sample
        size = as_size(self.input_dim)
        canvas, objects = _tile(_four_tiles(self, sample, context), size, context)
        matrix = self._random_affine(size, context.rng)
        pixels = warp_image(canvas, matrix, size, cv2.INTER_LINEAR, _GREY)
        objects = clip_objects(warp_objects(objects, matrix, size), size)
        if matrix[0, 1] or matrix[1, 0]:
            objects = tighten_boxes(objects, size)
        sample = _with_mosaic(sample, pixels, objects)
        if self.enable_mixup and len(sample.objects) and context.happens(self.mixup_prob):
            sample = blend(sample, self._draw_mixup_sample(size, context), 0.5)
        return sample

    def _random_affine(self, size: Size, rng: np.random.Generator) -> Matrix:
        angle, scale = rng.uniform(*self.degrees), rng.uniform(*self.scale)
        shear = math.tan(math.radians(rng.uniform(*self.shear)))
        matrix = np.array([[1, shear], [shear, 1]]) @ cv2.getRotationMatrix2D((0, 0), angle, scale)
        matrix[:, 2] = np.multiply(size[::-1], rng.uniform(*self.translate))
        return matrix

    def _draw_mixup_sample(self, size: Size, context: Context) -> LazySample:
        """Another image, letterboxed at a random scale, randomly flipped, and cropped to `size`."""
        jitter = context.rng.uniform(*self.mixup_scale)
        height, width = box = (max(int(size[0] * jitter), 1), max(int(size[1] * jitter), 1))
        other = resize_to_fit(draw_sample(self, context), box).pad(box, 0, 0, (_GREY,) * 3)
        other = other.reorient(Orientation(flip_x=context.happens(0.5)))
        y, x = context.rng.integers([max(height - size[0], 1), max(width - size[1], 1)]).tolist()
        return other.crop(Rect.of(size, x, y) & Rect.of(box))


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
        canvas, parts = np.empty((*size, 3), np.uint8), []
        for place, image in zip(places, _four_tiles(self, sample, context), strict=True):
            tile = self._crop(image, np.divide(place.size, size), context.rng)
            tile = tile.resize(place.size, cv2.INTER_LINEAR)
            place.crop(canvas)[:] = tile.image.pixels()
            shift = scaling(shift=(place.x1, place.y1))
            parts.append(warp_objects(objects_with_unlabelled(tile), shift, size))
        return _with_mosaic(sample, canvas, concat_objects(parts, size))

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
        is_visible = box_areas(inside) >= self.min_visibility * box_areas(boxes)
        return sample.select(is_visible).crop(window)


def _four_tiles(transform: LazyTransform, sample: LazySample, context: Context) -> list[LazySample]:
    others = [draw_sample(transform, context) for _ in range(3)]
    return [replace(sample, normalization=None), *others]


def _with_mosaic(sample: LazySample, pixels: NDArray[Any], objects: Objects) -> LazySample:
    """In `objects`, each tile is an ignore region for the classes that its own labels lack."""
    sample = sample.with_image(LazyImage.of(pixels), objects)
    return replace(sample, source=replace(sample.source, labelled_classes=None))


def _tile(tiles: list[LazySample], size: Size, context: Context) -> tuple[NDArray[Any], Objects]:
    """Place four images around a random point, on a canvas of twice `size`."""
    doubled = (2 * size[0], 2 * size[1])
    canvas = np.full((*doubled, 3), _GREY, np.uint8)
    y, x = (int(side * context.rng.uniform(0.5, 1.5)) for side in size)
    parts = []
    for tile, (above, left) in zip(tiles, ((1, 1), (1, 0), (0, 1), (0, 0)), strict=True):
        tile = resize_to_fit(tile, size)
        place = Rect.of(tile.size, x - left * tile.size[1], y - above * tile.size[0])
        visible = place & Rect.of(doubled)
        visible.crop(canvas)[:] = visible.shift(-place.x1, -place.y1).crop(tile.image.pixels())
        objects = objects_with_unlabelled(tile)
        parts.append(warp_objects(objects, scaling(shift=(place.x1, place.y1)), doubled))
    return canvas, clip_objects(concat_objects(parts, doubled), doubled)
