"""Mixup and Cutmix. Their other image comes from `context.draw`, without augmentation."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import cv2
from numpy.typing import NDArray

from ppdet_lite.config import Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.base import Context, LazyTransform
from ppdet_lite.transforms.ignoring import with_labelled
from ppdet_lite.transforms.lazy_image import LazyImage, Rect
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.objects import concat_objects

MIXING_TRANSFORMS = ("Mixup", "Cutmix", "Mosaic", "RandomMosaic")
_BLACK = (0, 0, 0)


@register
@dataclass(frozen=True)
class Mixup(LazyTransform):
    """Blend with another image. The ratio, from Beta(alpha, beta), also weights the objects."""

    alpha: Positive = 1.5
    beta: Positive = 1.5

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        return blend(*self._draw_pair(sample, context))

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


def draw_sample(transform: LazyTransform, context: Context) -> LazySample:
    """Another training image, for `transform` to mix in."""
    name = type(transform).__name__
    if context.draw is None:
        raise ConfigError(f"{name} needs other training images. Use it in the TrainReader only.")
    drawn = context.draw_lazy() if context.draw_lazy else LazySample.of(context.draw())
    if drawn.source.label is not None:
        raise ConfigError(f"{name} mixes objects, and not the classes of images. Remove it.")
    return drawn


def _align(first: LazySample, second: LazySample) -> tuple[Size, NDArray[Any], NDArray[Any]]:
    """Both images' pixels, padded to a common size with the top left corners aligned."""
    size = (max(first.size[0], second.size[0]), max(first.size[1], second.size[1]))
    a, b = (part.image.crop_or_pad(Rect.of(size), _BLACK).pixels() for part in (first, second))
    return size, a, b


def blend(first: LazySample, second: LazySample, ratio: float) -> LazySample:
    """`ratio * first + (1 - ratio) * second`."""
    _, a, b = _align(first, second)
    return _joined(first, second, cv2.addWeighted(a, ratio, b, 1 - ratio, 0, dtype=cv2.CV_8U))


def _joined(first: LazySample, second: LazySample, pixels: NDArray[Any]) -> LazySample:
    """Both samples' objects on these pixels. A class is labelled if it is in both."""
    image = LazyImage.of(pixels)
    joined = first.with_image(image, concat_objects([first.objects, second.objects], image.size))
    return with_labelled(joined, [first.source.labelled_classes, second.source.labelled_classes])
