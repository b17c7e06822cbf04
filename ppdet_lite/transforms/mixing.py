"""Mixup, Cutmix and Mosaic. Their other images come from `context.draw`, without augmentation."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Fraction, Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Objects
from ppdet_lite.structures.geometry import Matrix, Size, scaling, warp_image
from ppdet_lite.transforms.base import Context, LazyTransform, check_ranges
from ppdet_lite.transforms.ignoring import objects_with_unlabelled, with_labelled
from ppdet_lite.transforms.lazy_image import LazyImage, Rect
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.objects import clip_objects, concat_objects, tighten_boxes, warp_objects
from ppdet_lite.transforms.reading import Orientation
from ppdet_lite.transforms.resizing import TargetSize, as_size, resize_to_fit

_BLACK = (0, 0, 0)
_GREY = 114


@register
@dataclass(frozen=True)
class Mixup(LazyTransform):
    """Blend with another image. The ratio, from Beta(alpha, beta), also weights the objects."""

    alpha: Positive = 1.5
    beta: Positive = 1.5

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        return _blend(*self._draw_pair(sample, context))

    def _draw_pair(
        self, sample: LazySample, context: Context
    ) -> tuple[LazySample, LazySample, float]:
        """The two samples with their objects weighted, and the first one's ratio."""
        sample.require_unnormalized(self)
        ratio = context.rng.beta(self.alpha, self.beta)
        first, second = (
            replace(part, objects=replace(part.objects, weights=part.objects.weights * weight))
            for part, weight in ((sample, ratio), (draw_sample(self, context), 1 - ratio))
        )
        return first, second, ratio


@register
class Cutmix(Mixup):
    """Copy a rectangle from another image. Both images' objects stay, weighted as in `Mixup`."""

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        first, second, ratio = self._draw_pair(sample, context)
        size, pixels, other = _align(first, second)
        reach_y, reach_x = (int(side * math.sqrt(1 - ratio)) // 2 for side in size)
        y, x = context.rng.integers(size).tolist()
        area = Rect(x - reach_x, y - reach_y, x + reach_x, y + reach_y) & Rect.of(size)
        pixels = pixels.copy()
        area.crop(pixels)[:] = area.crop(other)
        return _joined(first, second, pixels)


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
        others = [draw_sample(self, context) for _ in range(3)]
        canvas, objects = _tile([replace(sample, normalization=None), *others], size, context)
        matrix = self._random_affine(size, context.rng)
        image = LazyImage.of(warp_image(canvas, matrix, size, cv2.INTER_LINEAR, _GREY))
        objects = clip_objects(warp_objects(objects, matrix, size), size)
        is_rotated = matrix[0, 1] or matrix[1, 0]
        sample = sample.with_image(image, tighten_boxes(objects, size) if is_rotated else objects)
        # Each tile has become an ignore region for the classes that its own labels lack.
        sample = replace(sample, source=replace(sample.source, labelled_classes=None))
        if self.enable_mixup and len(sample.objects) and context.happens(self.mixup_prob):
            sample = _blend(sample, self._draw_mixup_sample(size, context), 0.5)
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


def draw_sample(transform: LazyTransform, context: Context) -> LazySample:
    """Another training image, for `transform` to mix in."""
    name = type(transform).__name__
    if context.draw is None:
        raise ConfigError(f"{name} needs other training images. Use it in the TrainReader only.")
    drawn = context.draw_lazy() if context.draw_lazy else LazySample.of(context.draw())
    if drawn.source.label is not None:
        raise ConfigError(f"{name} mixes objects, and not the classes of images. Remove it.")
    return drawn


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


def _align(first: LazySample, second: LazySample) -> tuple[Size, NDArray[Any], NDArray[Any]]:
    """Both images' pixels, padded to a common size with the top left corners aligned."""
    size = (max(first.size[0], second.size[0]), max(first.size[1], second.size[1]))
    a, b = (part.image.crop_or_pad(Rect.of(size), _BLACK).pixels() for part in (first, second))
    return size, a, b


def _blend(first: LazySample, second: LazySample, ratio: float) -> LazySample:
    """`ratio * first + (1 - ratio) * second`."""
    _, a, b = _align(first, second)
    return _joined(first, second, cv2.addWeighted(a, ratio, b, 1 - ratio, 0, dtype=cv2.CV_8U))


def _joined(first: LazySample, second: LazySample, pixels: NDArray[Any]) -> LazySample:
    """Both samples' objects on these pixels. A class is labelled if it is in both."""
    image = LazyImage.of(pixels)
    joined = first.with_image(image, concat_objects([first.objects, second.objects], image.size))
    return with_labelled(joined, [first.source.labelled_classes, second.source.labelled_classes])
