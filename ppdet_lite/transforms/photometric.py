"""Colour augmentations, blur and normalisation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import cv2
import numpy as np

from ppdet_lite.config import Between, Fraction, NonNegative, Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.transforms.base import Context, LazyTransform, check_ranges
from ppdet_lite.transforms.colour import ColourChange
from ppdet_lite.transforms.host_batch import Normalization
from ppdet_lite.transforms.lazy_image import LazyImage
from ppdet_lite.transforms.lazy_sample import LazySample

Jitter = tuple[float, float, Fraction]
"""The minimum, the maximum, and the probability of SKIPPING the change."""

_KINDS = ("brightness", "contrast", "saturation", "hue")
_CONTRAST_LAST = ("brightness", "saturation", "hue", "contrast")


@register
@dataclass(frozen=True)
class RandomDistort(LazyTransform):
    """Jitter brightness, contrast, saturation and hue: `count` of them, in a random order.

    Without `random_apply`, all four run, with contrast second or last. `random_channel` then also
    shuffles the channels half of the time.
    """

    hue: Jitter = (-18, 18, 0.5)
    saturation: Jitter = (0.5, 1.5, 0.5)
    contrast: Jitter = (0.5, 1.5, 0.5)
    brightness: Jitter = (0.5, 1.5, 0.5)
    random_apply: bool = True
    count: Annotated[int, Between(0, 4)] = 4
    random_channel: bool = False
    prob: Fraction = 1.0

    def __post_init__(self) -> None:
        check_ranges(self, *_KINDS)

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        sample.require_unnormalized(self)
        changes = self._sample_changes(context) if context.happens(self.prob) else ()
        return replace(sample, image=sample.image.recolour(changes)) if changes else sample

    def _sample_changes(self, context: Context) -> tuple[ColourChange, ...]:
        kinds: Any
        if self.random_apply:
            kinds = [_KINDS[index] for index in context.rng.permutation(4)[: self.count]]
        else:
            kinds = context.choose([_KINDS, _CONTRAST_LAST])
        changes = []
        for kind in kinds:
            low, high, skip = getattr(self, kind)
            if not context.happens(skip):
                changes.append(ColourChange(kind, context.rng.uniform(low, high)))
        if self.random_channel and not self.random_apply and context.happens(0.5):
            changes.append(ColourChange("channels", context.rng.permutation(3)))
        return tuple(changes)


@register
@dataclass(frozen=True)
class RandomColorJitter(LazyTransform):
    """With `prob`, make all four changes of `RandomDistort`, each by up to its fraction."""

    prob: Fraction = 0.8
    brightness: NonNegative = 0.4
    contrast: NonNegative = 0.4
    saturation: NonNegative = 0.4
    hue: Annotated[float, Between(0, 0.5)] = 0.1  # of a turn

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        sample.require_unnormalized(self)
        saturation, contrast, brightness = (
            (max(1 - amount, 0), 1 + amount, 0)
            for amount in (self.saturation, self.contrast, self.brightness)
        )
        hue = (-255 * self.hue, 255 * self.hue, 0 if self.hue else 1)
        distort = RandomDistort(hue, saturation, contrast, brightness, prob=self.prob)
        return distort.apply_lazy(sample, context)


@register
@dataclass(frozen=True)
class RandomGrayscale(LazyTransform):
    """With `prob`, turn the image grey."""

    prob: Fraction = 0.2

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        sample.require_unnormalized(self)
        if not context.happens(self.prob):
            return sample
        return replace(sample, image=sample.image.recolour((ColourChange("saturation", 0.0),)))


@register
@dataclass(frozen=True)
class RandomGaussianBlur(LazyTransform):
    """With `prob`, blur with a kernel of 23 pixels, whose `sigma` is drawn from this range."""

    prob: Fraction = 0.5
    sigma: tuple[Positive, Positive] = (0.1, 2.0)

    def __post_init__(self) -> None:
        check_ranges(self, "sigma")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        if not context.happens(self.prob):
            return sample
        sigma = context.rng.uniform(*self.sigma)
        blurred = cv2.GaussianBlur(sample.image.pixels(), (23, 23), sigma)
        return replace(sample, image=LazyImage.of(blurred))


@register
@dataclass(frozen=True)
class AugmentHSV(LazyTransform):
    """Shift hue (0-180), saturation and value (0-255) by up to their gains, each half the time.

    Without gains, saturation and value are scaled by up to `fraction`. `is_bgr` has no effect: it
    would only reverse the hue's shift, which is symmetric.
    """

    fraction: Fraction = 0.5
    is_bgr: bool = True
    hgain: NonNegative | None = None
    sgain: NonNegative | None = None
    vgain: NonNegative | None = None

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        sample.require_unnormalized(self)
        gains, draws = (self.hgain, self.sgain, self.vgain), context.rng.uniform(-1, 1, 3)
        levels = np.arange(256.0)[:, None]
        if gains == (None, None, None):
            table = levels * (1 + draws * [0, self.fraction, self.fraction])
        else:
            table = levels + draws * [gain or 0 for gain in gains] * context.rng.integers(0, 2, 3)
        table[:, 0] = table[:, 0].round() % 180
        change = ColourChange("hsv", table.round().clip(0, 255).astype(np.uint8))
        return replace(sample, image=sample.image.recolour((change,)))


@register
@dataclass(frozen=True)
class NormalizeImage(LazyTransform):
    """`(pixel / 255 - mean) / std`. Deferred until the batch is used, so pixels stay uint8."""

    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    is_scale: bool = True
    norm_type: Literal["mean_std", "none"] = "mean_std"

    def __post_init__(self) -> None:
        if not all(1e-6 < abs(value) < 1e6 for value in self.std):
            raise ConfigError("std divides, so it cannot hold a 0 or an extreme value.", key="std")
        if not all(abs(value) < 1e6 for value in self.mean):
            raise ConfigError("mean must be the mean of each channel's pixels.", key="mean")

    @property
    def normalization(self) -> Normalization:
        identity = [[0] * 3, [1] * 3]
        mean, std = np.array(identity if self.norm_type == "none" else (self.mean, self.std))
        scale = (1 / 255 if self.is_scale else 1) / std
        return Normalization(tuple(scale.tolist()), tuple(((0 - mean) / std).tolist()))

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        return replace(sample.normalize(), normalization=self.normalization)
