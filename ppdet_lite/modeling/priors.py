"""SSD's prior boxes, which are anchors in fractions of the image's width and height."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import paddle
from paddle import Tensor

from ppdet_lite.config import Count, Fraction, NonNegative, Positive, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.grid import height_and_width
from ppdet_lite.modeling.tensors import constant, device_cache

_Sizes = Sequence[Positive | Sequence[Positive]]
_Shapes = tuple[tuple[float, float], ...]
_FIRST_PERCENTAGES = (10, 20)  # of base_size: the finest level's two sizes


@register
@dataclass(frozen=True)
class AnchorGeneratorSSD:
    """The lists have an entry for each level. Sizes are in pixels, and ratios width over height.

    Without `min_sizes` and `max_sizes`, the sizes run from `min_ratio` to `max_ratio` percent of
    `base_size`. A step of 0 spreads a level's positions evenly over the image.
    """

    steps: Sequence[NonNegative] = (8, 16, 32, 64, 100, 300)
    aspect_ratios: Sequence[Sequence[Positive]] = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))
    min_ratio: Count = 15
    max_ratio: Count = 90
    base_size: Count = 300
    min_sizes: _Sizes = (30, 60, 111, 162, 213, 264)
    max_sizes: _Sizes = (60, 111, 162, 213, 264, 315)
    offset: Fraction = 0.5
    flip: bool = True  # add each ratio's inverse
    clip: bool = False
    min_max_aspect_ratios_order: bool = False  # the two squares come first

    @paddle.jit.not_to_static
    def __call__(self, features: Sequence[Tensor], image: Tensor) -> Tensor:
        """[M, 4], ordered by level, row, column and shape."""
        levels = tuple(
            zip(map(height_and_width, features), self.steps, self.shapes(), strict=False)
        )
        return _build_priors(levels, height_and_width(image), self.offset, self.clip)

    def shapes(self) -> list[_Shapes]:
        """For each level, its priors' widths and heights."""
        smaller, larger = self._sizes()
        if min(len(smaller), len(larger), len(self.steps)) < len(self.aspect_ratios):
            raise ConfigError(
                f"aspect_ratios lists {len(self.aspect_ratios)} levels, so steps, min_sizes and "
                "max_sizes need as many.",
                key="anchor_generator",
            )
        return list(map(self._level_shapes, self.aspect_ratios, smaller, larger))

    def _sizes(self) -> tuple[_Sizes, _Sizes]:
        if self.min_sizes or self.max_sizes:
            return self.min_sizes, self.max_sizes
        step = max((self.max_ratio - self.min_ratio) // max(len(self.aspect_ratios) - 2, 1), 1)
        later = [(one, one + step) for one in range(self.min_ratio, self.max_ratio + 1, step)]
        pairs = [_FIRST_PERCENTAGES, *later]
        smaller, larger = ([self.base_size * pair[n] / 100 for pair in pairs] for n in (0, 1))
        return smaller, larger

    def _level_shapes(self, ratios: Sequence[float], smaller: Any, larger: Any) -> _Shapes:
        smaller, larger = (one if isinstance(one, Sequence) else [one] for one in (smaller, larger))
        flipped = [one for ratio in ratios for one in (ratio, 1 / ratio)[: 1 + self.flip]]
        roots = [math.sqrt(ratio) for ratio in dict.fromkeys(flipped) if ratio != 1]
        shapes = []
        for index, side in enumerate(smaller):
            oblong = [(side * root, side / root) for root in roots]
            between = [(math.sqrt(side * other),) * 2 for other in larger[index : index + 1]]
            others = between + oblong if self.min_max_aspect_ratios_order else oblong + between
            shapes += [(side, side), *others]
        return tuple(shapes)


@device_cache(maxsize=32)
def _build_priors(
    levels: Sequence[tuple[Any, float, _Shapes]], size: tuple[Any, Any], offset: float, clip: bool
) -> Tensor:
    parts = []
    for (rows, columns), step, shapes in levels:
        y, x = paddle.meshgrid(*(
            (paddle.arange(count).astype("float32") + offset) * (step or side / count)
            for count, side in zip((rows, columns), size, strict=True)
        ))  # fmt: skip
        corners = constant([[-w / 2, -h / 2, w / 2, h / 2] for w, h in shapes])
        parts.append((paddle.stack([x, y, x, y], axis=2).unsqueeze(2) + corners).reshape([-1, 4]))
    priors = paddle.concat(parts) / image_extent(*size)
    return priors.clip(0.0, 1.0) if clip else priors


def image_extent(height: Any, width: Any) -> Tensor:
    """[4]: the width, height, width and height. The sides are tensors in a dynamic-size graph."""
    return constant([1, 0, 1, 0]) * width + constant([0, 1, 0, 1]) * height
