"""Transforms that make one image of several. Partners come from `context.draw`, unaugmented."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated

import cv2
import numpy as np

from ppdet_lite.config import Between, Fraction, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Objects
from ppdet_lite.structures.geometry import Matrix, scaling, warp_image
from ppdet_lite.transforms.base import Context, Edit, check_range
from ppdet_lite.transforms.draft import Draft
from ppdet_lite.transforms.objects import cut_to, joined, moved
from ppdet_lite.transforms.picture import Picture, Rect
from ppdet_lite.transforms.reading import Orientation, Size
from ppdet_lite.transforms.resizing import TargetSize, as_size

Positive = Annotated[float, Between(0.001)]

_BLACK = (0, 0, 0)
_GREY = 114


@register
@dataclass(frozen=True)
class Mixup(Edit):
    """Blends in another image by a share from Beta(alpha, beta), which also weights the objects."""

    alpha: Positive = 1.5
    beta: Positive = 1.5

    def edit(self, draft: Draft, context: Context) -> Draft:
        draft.require_colours(self)
        share = context.rng.beta(self.alpha, self.beta)
        pair = [
            replace(part, objects=replace(part.objects, weights=part.objects.weights * weight))
            for part, weight in ((draft, share), (_partner(self, context), 1 - share))
        ]
        return _blended(pair[0], pair[1], share)


@register
@dataclass(frozen=True)
class Mosaic(Edit):
    """YOLOX's mosaic: four images round a random point, warped to `input_dim`, then a fifth
    blended in. `degrees` and `shear` are angles, and `translate` is a share of the size.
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
        check_range(self, "degrees", "translate", "scale", "shear", "mixup_scale")

    def edit(self, draft: Draft, context: Context) -> Draft:
        draft.require_colours(self)
        if not context.happens(self.prob):
            return draft
        size = as_size(self.input_dim)
        tiles = [replace(draft, normalization=None), *(_partner(self, context) for _ in range(3))]
        picture, tiled = _tiled(tiles, size, context)
        matrix = self._distortion(size, context.rng)
        pixels = warp_image(picture.pixels(), matrix, size, cv2.INTER_LINEAR, _GREY)
        draft = draft.showing(Picture.of(pixels), cut_to(moved(tiled, matrix, size), size))
        if self.enable_mixup and len(draft.objects) and context.happens(self.mixup_prob):
            draft = _blended(draft, self._overlay(size, context), 0.5)
        return draft

    def _distortion(self, size: Size, rng: np.random.Generator) -> Matrix:
        angle, scale = rng.uniform(*self.degrees), rng.uniform(*self.scale)
        shear = math.tan(math.radians(rng.uniform(*self.shear)))
        matrix = np.array([[1, shear], [shear, 1]]) @ cv2.getRotationMatrix2D((0, 0), angle, scale)
        matrix[:, 2] = np.multiply(size[::-1], rng.uniform(*self.translate))
        return matrix

    def _overlay(self, size: Size, context: Context) -> Draft:
        """A partner, letterboxed at a random scale, perhaps mirrored, and cut to at most `size`."""
        jitter = context.rng.uniform(*self.mixup_scale)
        height, width = box = (max(int(size[0] * jitter), 1), max(int(size[1] * jitter), 1))
        overlay = _fitted(_partner(self, context), box).padded(box, 0, 0, (_GREY,) * 3)
        overlay = overlay.turned(Orientation(mirror_x=context.happens(0.5)))
        y, x = context.rng.integers([max(height - size[0], 1), max(width - size[1], 1)]).tolist()
        return overlay.cropped(Rect.of(size, x, y) & Rect.of(box))


def _partner(transform: Edit, context: Context) -> Draft:
    if context.draw is None:
        name = type(transform).__name__
        raise ConfigError(f"{name} needs other training images. Use it in the TrainReader only.")
    return Draft.of(context.draw())


def _fitted(draft: Draft, box: Size) -> Draft:
    scale = min(box[0] / draft.size[0], box[1] / draft.size[1])
    height, width = (max(int(side * scale), 1) for side in draft.size)
    return draft.resized((height, width), cv2.INTER_LINEAR)


def _tiled(tiles: list[Draft], size: Size, context: Context) -> tuple[Picture, Objects]:
    """Four images that meet at a random point of a canvas twice the `size`."""
    doubled = (2 * size[0], 2 * size[1])
    canvas = np.full((*doubled, 3), _GREY, np.uint8)
    y, x = (int(side * context.rng.uniform(0.5, 1.5)) for side in size)
    parts = []
    for tile, (above, left) in zip(tiles, ((1, 1), (1, 0), (0, 1), (0, 0)), strict=True):
        tile = _fitted(tile, size)
        place = Rect.of(tile.size, x - left * tile.size[1], y - above * tile.size[0])
        shown = place & Rect.of(doubled)
        shown.cut(canvas)[:] = shown.shifted(-place.x1, -place.y1).cut(tile.picture.pixels())
        parts.append(moved(tile.objects, scaling(shift=(place.x1, place.y1)), doubled))
    return Picture.of(canvas), cut_to(joined(parts, doubled), doubled)


def _blended(first: Draft, second: Draft, share: float) -> Draft:
    """With their top left corners together; `share` is the first one's."""
    size = (max(first.size[0], second.size[0]), max(first.size[1], second.size[1]))
    one, other = (part.picture.window(Rect.of(size), _BLACK).pixels() for part in (first, second))
    pixels = cv2.addWeighted(one, share, other, 1 - share, 0, dtype=cv2.CV_8U)
    return first.showing(Picture.of(pixels), joined([first.objects, second.objects], size))
