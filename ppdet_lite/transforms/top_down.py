"""The crops of top-down pose models, each of which shows one object.

As in PaddleDetection, coordinates here count from the centre of the first pixel.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import KEYPOINTS, Keypoints
from ppdet_lite.config import Fraction, NonNegative, NonNegativeInt, Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.transforms.base import Context, LazyTransform
from ppdet_lite.transforms.layout import NoOp
from ppdet_lite.transforms.lazy_image import LazyImage
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.objects import warp_objects
from ppdet_lite.transforms.resizing import Side

TrainSize = tuple[Side, Side]
"""Width and height."""

_CROP = "top_down_crop"  # the key in a sample's metadata
_MARGIN, _HALF_BODY_MARGIN = 1.25, 1.5
_UPPER_BODY_PROB = 0.69


class _Crop(NamedTuple):
    centre: NDArray[np.floating]
    sides: NDArray[np.floating]  # width and height
    degrees: float = 0.0
    is_mirrored: bool = False

    @classmethod
    def around(cls, corners: NDArray[Any], trainsize: TrainSize, margin: float) -> _Crop:
        """It has the shape of `trainsize`."""
        low, high = corners.min(axis=0), corners.max(axis=0)
        scale = (np.maximum(high - low, 1) / trainsize).max() * margin
        return cls((low + high) / 2, np.multiply(trainsize, scale))

    @classmethod
    def of(cls, sample: LazySample, trainsize: TrainSize) -> _Crop:
        """The one that a transform has chosen, or that of the object, or else the whole image."""
        if _CROP in sample.metadata:
            return sample.metadata[_CROP]
        if len(sample.objects) > 1:
            raise ConfigError("This transform is for top-down models, such as TopDownHRNet.")
        if len(sample.objects):
            return cls.around(sample.objects.boxes.reshape(2, 2), trainsize, _MARGIN)
        sides = np.array(sample.size[::-1], np.float64)
        return cls(sides / 2, sides)


def _labelled_points(sample: LazySample) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The positions in the skeleton, and the coordinates."""
    column = sample.objects.extra.get(KEYPOINTS)
    if not isinstance(column, Keypoints):
        raise ConfigError("This transform needs keypoints. Use it in a pose model's TrainReader.")
    return np.nonzero(column.is_labelled)[1], column.values[column.is_labelled][:, :2]


@register
@dataclass(frozen=True)
class RandomFlipHalfBodyTransform(LazyTransform):
    """Choose the crop that `TopDownAffine` makes: at times half the body, scaled, turned, flipped.

    The model's skeleton says which points a flip swaps.
    """

    __shared__ = ("trainsize",)

    trainsize: TrainSize
    upper_body_ids: Sequence[NonNegativeInt] = ()
    scale: Fraction = 0.35
    rot: NonNegative = 40
    num_joints_half_body: NonNegativeInt = 8
    prob_half_body: Fraction = 0.3
    flip: bool = True
    rot_prob: Fraction = 0.6

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        crop, rng = _Crop.of(sample, self.trainsize), context.rng
        ids, points = _labelled_points(sample)
        if len(ids) > self.num_joints_half_body and context.happens(self.prob_half_body):
            is_upper = np.isin(ids, self.upper_body_ids)
            halves = [half for half in (points[is_upper], points[~is_upper]) if len(half) > 2]
            if halves:
                half = halves[0 if context.happens(_UPPER_BODY_PROB) else -1]
                crop = _Crop.around(half, self.trainsize, _HALF_BODY_MARGIN)
                crop = crop._replace(centre=half.mean(axis=0))
        factor = max(1 + self.scale * np.clip(rng.normal(), -1, 1), 0.1)
        degrees = self.rot * np.clip(rng.normal(), -2, 2) * context.happens(self.rot_prob)
        flips = self.flip and sample.can_mirror and context.happens(0.5)
        crop = _Crop(crop.centre, crop.sides * factor, degrees, flips)
        return replace(sample, metadata={**sample.metadata, _CROP: crop})


@register
@dataclass(frozen=True)
class AugmentationbyInformantionDropping(LazyTransform):
    """Black out discs near keypoints, with radii of 0.1 to 0.2 of the width in `trainsize`."""

    __shared__ = ("trainsize",)

    trainsize: TrainSize
    prob_cutout: Fraction = 0.0
    offset_factor: NonNegative = 0.2
    num_patch: NonNegativeInt = 1

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        _, points = _labelled_points(sample)
        if not (len(points) and context.happens(self.prob_cutout)):
            return sample
        pixels, width = sample.image.pixels().copy(), self.trainsize[0]
        for point in context.rng.choice(points, self.num_patch):
            x, y = point + context.rng.normal(size=2) * width * self.offset_factor
            radius = round(context.rng.uniform(0.1, 0.2) * width)
            cv2.circle(pixels, (round(x), round(y)), radius, (0, 0, 0), cv2.FILLED)
        return sample.with_image(LazyImage.of(pixels), sample.objects)


@register
@dataclass(frozen=True)
class TopDownAffine(LazyTransform):
    """Crop the sample's one object with a margin, or else take the image's whole width.

    `use_udp` aligns the centres of the corner pixels (Huang et al., 2020). It stretches a whole
    image to `trainsize`.
    """

    __shared__ = ("trainsize",)

    trainsize: TrainSize
    use_udp: bool = False

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        sample = sample.normalize()
        crop, target = _Crop.of(sample, self.trainsize), np.subtract(self.trainsize, self.use_udp)
        scales = target / crop.sides if self.use_udp else np.full(2, target[0] / crop.sides[0])
        rotation = cv2.getRotationMatrix2D((0, 0), crop.degrees, 1)[:, :2]
        linear = scales[:, None] * rotation * (-1 if crop.is_mirrored else 1, 1)
        matrix = np.column_stack([linear, target / 2 - linear @ crop.centre])
        pixels = cv2.warpAffine(sample.image.pixels(), matrix, self.trainsize)
        objects = warp_objects(sample.objects, matrix, self.trainsize[::-1])
        y, x = (self.trainsize / crop.sides)[::-1] * sample.scale_factor
        metadata = {key: value for key, value in sample.metadata.items() if key != _CROP}
        sample = sample.with_image(LazyImage.of(pixels), objects)
        return replace(sample, scale_factor=(y, x), metadata=metadata)


@register
class TopDownEvalAffine(TopDownAffine):
    """PaddleDetection's name for `TopDownAffine` in a TestReader."""


@register
@dataclass(frozen=True)
class ToHeatmapsTopDown(NoOp):
    """The model draws its own targets, with this `sigma`, each centred on the nearest pixel."""

    hmsize: TrainSize
    sigma: Positive


@register
class ToHeatmapsTopDown_DARK(ToHeatmapsTopDown):
    """Each target is centred on its point exactly."""
