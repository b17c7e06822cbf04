"""Transforms that mirror an image, turn it, or lay it on a larger canvas."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from ppdet_lite.config import Between, Count, Fraction, NonNegativeInt, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.transforms.base import Context, Edit
from ppdet_lite.transforms.draft import Draft
from ppdet_lite.transforms.picture import Fill
from ppdet_lite.transforms.reading import Orientation
from ppdet_lite.transforms.resizing import TargetSize, as_size

FillValue = float | tuple[float, float, float]

_QUARTER_TURNS = (
    Orientation(transposed=True, mirror_x=True),
    Orientation(mirror_x=True, mirror_y=True),
    Orientation(transposed=True, mirror_y=True),
)


def _as_fill(value: FillValue) -> Fill:
    return (value,) * 3 if isinstance(value, int | float) else tuple(value)


@register
@dataclass(frozen=True)
class RandomFlip(Edit):
    """Left to right with `prob` and, independently, top to bottom with `vertical_prob`."""

    prob: Fraction = 0.5
    vertical_prob: Fraction = 0.0

    def edit(self, draft: Draft, context: Context) -> Draft:
        turn = Orientation(False, context.happens(self.prob), context.happens(self.vertical_prob))
        return draft.turned(turn) if any(turn) else draft


@register
@dataclass(frozen=True)
class RandomRotate90(Edit):
    """With `prob`, by one, two or three quarter turns. The default makes all four as likely."""

    prob: Fraction = 0.75

    def edit(self, draft: Draft, context: Context) -> Draft:
        return draft.turned(context.choose(_QUARTER_TURNS)) if context.happens(self.prob) else draft


@register
@dataclass(frozen=True)
class RandomExpand(Edit):
    """Anywhere on a canvas up to `ratio` times as large. `prob` is the chance of NOT doing so."""

    ratio: Annotated[float, Between(1)] = 4.0
    prob: Fraction = 0.5
    fill_value: FillValue = (127.5, 127.5, 127.5)

    def edit(self, draft: Draft, context: Context) -> Draft:
        if context.happens(self.prob):
            return draft
        ratio = context.rng.uniform(1, self.ratio)
        height, width = (int(side * ratio) for side in draft.size)
        room = (height - draft.size[0], width - draft.size[1])
        if min(room) == 0:
            return draft
        y, x = context.rng.integers(room).tolist()
        fill = _as_fill(self.fill_value)
        if draft.normalization is None and not draft.is_normalized:
            fill = tuple(map(round, fill))  # so that the pixels can stay uint8
        return draft.padded((height, width), x, y, fill)


@register
@dataclass(frozen=True)
class Pad(Edit):
    """To `size`, or else to a multiple of `size_divisor`.

    `pad_mode` puts the image at the top left (0), the centre (1), the bottom right (2),
    or at `offsets`, as x and y (-1).
    """

    size: TargetSize | None = None
    size_divisor: Count = 32
    pad_mode: Literal[-1, 0, 1, 2] = 0
    offsets: tuple[NonNegativeInt, NonNegativeInt] | None = None
    fill_value: FillValue = (127.5, 127.5, 127.5)

    def __post_init__(self) -> None:
        if (self.pad_mode == -1) != (self.offsets is not None):
            raise ConfigError("offsets and pad_mode: -1 go together. Give both.", key="pad_mode")

    def edit(self, draft: Draft, context: Context) -> Draft:
        height, width = draft.size
        rounded_up = [side + -side % self.size_divisor for side in draft.size]
        size = as_size(self.size or rounded_up)
        room_y, room_x = size[0] - height, size[1] - width
        x, y = self.offsets or (room_x * self.pad_mode // 2, room_y * self.pad_mode // 2)
        if not (0 <= x <= room_x and 0 <= y <= room_y):
            raise ConfigError(
                f"Pad: {draft.origin.path} is {width} x {height} pixels at this step and does not "
                f"fit in {size[1]} x {size[0]}. Raise Pad's size, or put a Resize before it."
            )
        if size == draft.size:
            return draft
        padded = draft.padded(size, x, y, _as_fill(self.fill_value))
        return replace(padded, im_shape=(y + height, x + width))


def refuse_shifting(transforms: Iterable[object]) -> None:
    """For evaluation and prediction, where boxes are only scaled back to the original image."""
    for step in transforms:
        if isinstance(step, Pad) and step.pad_mode != 0 and step.offsets != (0, 0):
            raise ConfigError(
                f"Pad's pad_mode {step.pad_mode} moves the image, and so would shift every "
                "box that is found. Use pad_mode: 0 outside the TrainReader."
            )
