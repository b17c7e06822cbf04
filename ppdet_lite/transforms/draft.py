"""A sample on its way through the transforms. Each edit moves pixels and objects together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.structures import Objects, Sample
from ppdet_lite.structures.geometry import scaling
from ppdet_lite.transforms.host_batch import Normalization
from ppdet_lite.transforms.labelled import open_sample
from ppdet_lite.transforms.objects import clipped, cut_to, moved, scaled
from ppdet_lite.transforms.picture import Fill, Picture, Rect
from ppdet_lite.transforms.reading import Orientation, Size


@dataclass(frozen=True)
class Draft:
    """Objects move at once. Pixels wait in `picture` until a resize or a reader needs them."""

    origin: Sample  # for its id and path
    picture: Picture
    objects: Objects
    scale_factor: tuple[float, float]
    fuse: bool = False
    normalization: Normalization | None = None  # still to be applied
    is_normalized: bool = False
    im_shape: Size | None = None  # where it is less than the picture's size
    stride: int = 1  # the batch is padded to a multiple of this

    @classmethod
    def of(cls, sample: Sample, pixel_scale: float | None = None, *, fuse: bool = False) -> Draft:
        if sample.image is not None:
            picture = Picture.of(_checked(sample.image, sample.path))
        else:
            sample, picture = open_sample(sample, pixel_scale)
            picture = picture if fuse else picture.flattened()
        return cls(sample, picture, sample.objects, sample.scale_factor, fuse)

    @property
    def size(self) -> Size:
        return self.picture.size

    def sample(self) -> Sample:
        """With real pixels that the receiver may write to."""
        return replace(
            self.origin,
            image=self.normalized().picture.pixels().copy(),
            objects=self.objects.select(np.arange(len(self.objects))),
            scale_factor=self.scale_factor,
        )

    def continued_as(self, sample: Sample) -> Draft:
        """After code that knows nothing of drafts has made `sample` of `self.sample()`."""
        picture = Picture.of(_checked(sample.image, sample.path))
        return Draft(
            sample,
            picture,
            sample.objects,
            sample.scale_factor,
            self.fuse,
            is_normalized=self.is_normalized or self.normalization is not None,
            im_shape=self.im_shape if picture.size == self.size else None,
            stride=self.stride,
        )

    def normalized(self) -> Draft:
        if self.normalization is None:
            return self
        picture = Picture.of(self.normalization.apply(self.picture.pixels()))
        return replace(self, picture=picture, normalization=None, is_normalized=True)

    def require_colours(self, transform: object) -> None:
        if self.is_normalized:
            name = type(transform).__name__
            raise ConfigError(f"{name} needs pixels from 0 to 255. Move NormalizeImage after it.")

    def showing(self, picture: Picture, objects: Objects) -> Draft:
        return replace(self, picture=picture, objects=objects, im_shape=None)

    def resized(self, size: Size, interp: int) -> Draft:
        draft = self.normalized()
        y, x = size[0] / self.size[0], size[1] / self.size[1]
        picture = Picture.of(draft.picture.resized(size, interp))
        objects = clipped(scaled(self.objects, x, y, size), size)
        scale_factor = (self.scale_factor[0] * y, self.scale_factor[1] * x)
        return replace(draft.showing(picture, objects), scale_factor=scale_factor)

    def turned(self, turn: Orientation) -> Draft:
        height, width = size = turn.size(self.size)
        x, y = turn.mirror_x, turn.mirror_y
        matrix = scaling(1 - 2 * x, 1 - 2 * y, shift=(width * x, height * y))
        draft = self
        if turn.transposed:
            matrix = matrix[:, [1, 0, 2]]
            draft = replace(self, scale_factor=self.scale_factor[::-1])
        return draft.showing(self.picture.turned(turn), moved(self.objects, matrix, size))

    def cropped(self, area: Rect) -> Draft:
        objects = moved(self.objects, scaling(shift=(-area.x1, -area.y1)), area.size)
        return self.showing(self.picture.window(area), cut_to(objects, area.size))

    def padded(self, size: Size, x: int, y: int, fill: Fill) -> Draft:
        """With its top left corner at `x`, `y` on a canvas of `size`."""
        draft = self.normalized()
        picture = draft.picture.window(Rect.of(size, -x, -y), fill)
        return draft.showing(picture, moved(self.objects, scaling(shift=(x, y)), size))


def _checked(image: Any, path: Path) -> NDArray[Any]:
    if not isinstance(image, np.ndarray) or image.shape[2:] != (3,) or image.size == 0:
        found = getattr(image, "shape", type(image).__name__)
        raise DataError(f"The pixels of {path} must be an array [height, width, 3], not {found}.")
    return image if image.dtype == np.uint8 else image.astype(np.float32, copy=False)
