"""A sample whose pixel operations are deferred, with the geometric operations on it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import PixelScale
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.structures import Objects, Sample
from ppdet_lite.structures.geometry import Size, scaling
from ppdet_lite.transforms.host_batch import Normalization
from ppdet_lite.transforms.label_sizes import open_sample
from ppdet_lite.transforms.lazy_image import Fill, LazyImage, Rect
from ppdet_lite.transforms.objects import clip_objects, resize_objects, warp_objects
from ppdet_lite.transforms.reading import Orientation


@dataclass(frozen=True)
class LazySample:
    """Each method returns a new sample, with the image and the objects transformed together.

    Objects are transformed at once. Pixels are computed only by a resize, or when they are read.
    """

    source: Sample  # for its id and path
    image: LazyImage
    objects: Objects
    scale_factor: tuple[float, float]
    fuse: bool = False  # if false, the pixels are computed after every transform
    normalization: Normalization | None = None  # not yet applied
    is_normalized: bool = False
    im_shape: Size | None = None  # the size without `Pad`'s bottom and right padding
    stride: int = 1  # the batch is padded to a multiple of this
    metadata: Mapping[str, Any] = field(default_factory=dict)  # passed on to the batch

    @classmethod
    def of(
        cls, sample: Sample, pixel_scale: PixelScale | None = None, fuse: bool = False
    ) -> LazySample:
        if sample.image is not None:
            image = _wrap_pixels(sample)
        else:
            sample, image = open_sample(sample, pixel_scale)
            image = image if fuse else image.flatten()
        return cls(sample, image, sample.objects, sample.scale_factor, fuse)

    @property
    def size(self) -> Size:
        return self.image.size

    @property
    def can_mirror(self) -> bool:
        return all(column.can_mirror for column in self.objects.extra.values())

    def materialize(self) -> Sample:
        """Compute the pixels. The result's arrays are copies, which the caller may modify."""
        return replace(
            self.source,
            image=self.normalize().image.pixels().copy(),
            objects=self.objects.select(np.arange(len(self.objects))),
            scale_factor=self.scale_factor,
        )

    def update_from(self, result: Sample) -> LazySample:
        """Continue from what a user-defined transform made of `self.materialize()`."""
        image = _wrap_pixels(result)
        return replace(
            LazySample(result, image, result.objects, result.scale_factor, self.fuse),
            is_normalized=self.is_normalized or self.normalization is not None,
            im_shape=self.im_shape if image.size == self.size else None,
            stride=self.stride,
            metadata=self.metadata,
        )

    def with_image(self, image: LazyImage, objects: Objects) -> LazySample:
        return replace(self, image=image, objects=objects, im_shape=None)

    def select(self, keep: NDArray[np.bool_]) -> LazySample:
        """With only these objects."""
        return replace(self, objects=self.objects.select(keep))

    def normalize(self) -> LazySample:
        """Apply the pending normalization, if there is one."""
        if self.normalization is None:
            return self
        image = LazyImage.of(self.normalization.apply(self.image.pixels()))
        return replace(self, image=image, normalization=None, is_normalized=True)

    def require_unnormalized(self, transform: object) -> None:
        if self.is_normalized:
            name = type(transform).__name__
            raise ConfigError(f"{name} needs pixels from 0 to 255. Move NormalizeImage after it.")

    def resize(self, size: Size, interp: int) -> LazySample:
        sample = self.normalize()
        y, x = size[0] / self.size[0], size[1] / self.size[1]
        image = LazyImage.of(sample.image.render(size, interp))
        sample = sample.with_image(image, resize_objects(self.objects, x, y, size))
        return replace(sample, scale_factor=(self.scale_factor[0] * y, self.scale_factor[1] * x))

    def reorient(self, change: Orientation) -> LazySample:
        """Flip, or rotate by a multiple of 90 degrees. A column may rule out a mirror image."""
        if sum(change) % 2 and not self.can_mirror:
            return self
        height, width = size = change.output_size(self.size)
        x, y = change.flip_x, change.flip_y
        matrix = scaling(1 - 2 * x, 1 - 2 * y, shift=(width * x, height * y))
        sample = self
        if change.transposed:
            matrix = matrix[:, [1, 0, 2]]
            sample = replace(self, scale_factor=self.scale_factor[::-1])
        objects = warp_objects(self.objects, matrix, size)
        return sample.with_image(self.image.reorient(change), objects)

    def crop(self, area: Rect) -> LazySample:
        objects = warp_objects(self.objects, scaling(shift=(-area.x1, -area.y1)), area.size)
        return self.with_image(self.image.crop_or_pad(area), clip_objects(objects, area.size))

    def pad(self, size: Size, x: int, y: int, fill: Fill) -> LazySample:
        """Place the top left corner at (x, y) on a canvas of `size`."""
        sample = self.normalize()
        image = sample.image.crop_or_pad(Rect.of(size, -x, -y), fill)
        return sample.with_image(image, warp_objects(self.objects, scaling(shift=(x, y)), size))


def _wrap_pixels(sample: Sample) -> LazyImage:
    image, path = sample.image, sample.path
    if not isinstance(image, np.ndarray) or image.shape[2:] != (3,) or image.size == 0:
        found = getattr(image, "shape", type(image).__name__)
        raise DataError(f"The pixels of {path} must be an array [height, width, 3], not {found}.")
    return LazyImage.of(image if image.dtype == np.uint8 else image.astype(np.float32, copy=False))
