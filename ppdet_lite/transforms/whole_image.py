"""Transforms for classification and for pretraining, where an image has no objects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ppdet_lite.config import Between, Fraction, Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Objects
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.base import (
    Context,
    LazyTransform,
    Transform,
    check_ranges,
    check_sample_transforms,
    run_transform,
)
from ppdet_lite.transforms.lazy_image import LazyImage, Rect
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.resizing import Resize

VIEWS_KEY = "views"  # in a sample's metadata
_ATTEMPTS = 10


@register
@dataclass(frozen=True)
class RandomResizedCrop(Resize):
    """Crop `scale` of the area, with a width over height in `ratio`, and resize that."""

    scale: tuple[Fraction, Fraction] = (0.08, 1.0)
    ratio: tuple[Positive, Positive] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "scale", "ratio")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        size = self._crop_size(sample.size, context.rng)
        y, x = context.rng.integers(np.subtract(sample.size, size), endpoint=True).tolist()
        return super().apply_lazy(sample.crop(Rect.of(size, x, y)), context)

    def _crop_size(self, size: Size, rng: np.random.Generator) -> Size:
        """The whole image, if no attempt fits in it."""
        for _ in range(_ATTEMPTS):
            area = math.prod(size) * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= size[0] and 0 < width <= size[1]:
                return height, width
        return size


@register
@dataclass(frozen=True)
class CenterCrop(LazyTransform):
    """Keep the central square, whose side is `fraction` of the image's short side."""

    fraction: Annotated[float, Between(0.01, 1)] = 0.875

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        (height, width), (y, x) = sample.size, sample.scale_factor
        side = max(round(min(height, width) * self.fraction), 1)
        cropped = sample.crop(Rect.of((side, side), (width - side) // 2, (height - side) // 2))
        return replace(cropped, scale_factor=(y * side / height, x * side / width))


@register
@dataclass(frozen=True)
class TwoViews(LazyTransform):
    """Run `transforms` on the image twice, and put the second result below the first."""

    __inject__ = ("transforms",)

    transforms: Sequence[Transform]

    def __post_init__(self) -> None:
        check_sample_transforms(self.transforms, "transforms")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        views = [self._view(sample, context) for _ in range(2)]
        if views[0].size != views[1].size:
            raise ConfigError("TwoViews needs views of one size. Give it a RandomResizedCrop.")
        image = LazyImage.of(np.concatenate([view.image.pixels() for view in views]))
        joined = views[0].with_image(image, Objects.of())
        return replace(joined, metadata={**joined.metadata, VIEWS_KEY: 2})

    def _view(self, sample: LazySample, context: Context) -> LazySample:
        for transform in self.transforms:
            sample = run_transform(transform, sample, context)
        return sample
