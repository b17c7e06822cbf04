"""Masks as weighted sums of a few maps, the prototypes of their image (Bolya et al., 2019)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures.geometry import Size
from ppdet_lite.structures.patches import Patch

_HEADER = 8


@dataclass(frozen=True)
class Prototypes:
    """A batch's masks on the host. `modeling.prototypes.PrototypeMasks` packs them."""

    maps: NDArray[np.float32]  # [B, K, h, w]
    coefficients: NDArray[np.float32]  # [N, K]
    images: NDArray[np.intp]  # [N]
    input_size: NDArray[np.float32]  # the height and width that the maps span
    scales: NDArray[np.float32]  # [B, 2]: y and x, input over original
    threshold: float
    within_boxes: bool

    @staticmethod
    def is_packed(output: NDArray[Any]) -> bool:
        return output.shape[:-1] == (1, 1, 1) and output.size > _HEADER

    @classmethod
    def unpack(cls, packed: NDArray[Any], counts: NDArray[Any]) -> Prototypes:
        header, rest = np.split(packed.ravel(), [_HEADER])
        shape, input_size, (threshold, within_boxes) = np.split(header, [4, 6])
        images, channels, *_ = sides = shape.astype(int).tolist()
        extents, maps, coefficients = np.split(rest, np.cumsum([2 * images, math.prod(sides)]))
        return cls(
            maps.reshape(sides),
            coefficients.reshape(-1, channels),
            np.repeat(np.arange(images), counts),
            input_size,
            input_size / extents.reshape(-1, 2),
            float(threshold),
            bool(within_boxes),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.coefficients.shape

    def patch(self, row: int, box: NDArray[Any], size: Size) -> Patch:
        """A detection's mask in its original image, of `size`. Only the cells in reach are read."""
        if not np.isfinite(box).all():
            return Patch()
        image = self.images[row]
        y, x = (self._axis(image, axis, box[1 - axis :: 2], size[axis]) for axis in (0, 1))
        if not (y.weights.size and x.weights.size):
            return Patch()
        values = np.tensordot(self.coefficients[row], self.maps[image, :, y.cells, x.cells], 1)
        if self.within_boxes:
            values = np.tanh(values * 0.5) * 0.5 + 0.5  # a sigmoid that cannot overflow
        is_set = values > self.threshold
        if not is_set.any():
            return Patch()
        y, x = y.reaching(is_set.any(axis=1)), x.reaching(is_set.any(axis=0))
        columns = x.weights @ (y.weights @ values).T > self.threshold
        return Patch(columns.view(np.uint8).T, x.start, y.start) if columns.size else Patch()

    def _axis(self, image: int, axis: int, edges: NDArray[Any], pixels: int) -> _Axis:
        scale, length = self.scales[image, axis], self.input_size[axis]
        cells = self.maps.shape[2 + axis]
        start, end = np.ceil(edges * scale) if self.within_boxes else (0, length)
        first, last = np.clip([(start - 1) / scale, (end + 1) / scale + 1], 0, pixels).astype(int)
        centers = (np.arange(first, last, dtype=np.float32) + 0.5) * scale
        positions = (centers * (cells / length) - 0.5).clip(0, cells - 1)
        low, high = int(positions.min(initial=cells)), math.ceil(positions.max(initial=0)) + 1
        weights = (1 - np.abs(positions[:, None] - np.arange(low, high, dtype=np.float32))).clip(0)
        centers = centers.clip(0.5, length - 0.5)
        inside = (np.minimum(centers - start, end - centers) + 0.5).clip(0, 1).astype(np.float32)
        return _Axis(int(first), slice(low, high), weights * inside[:, None])


@dataclass(frozen=True)
class _Axis:
    """Bilinear resizing along one axis, from some cells to the pixels from `start` on."""

    start: int
    cells: slice
    weights: NDArray[np.float32]  # [pixels, cells]

    def reaching(self, is_wanted: NDArray[np.bool_]) -> _Axis:
        """Without the pixels at either end that no wanted cell reaches."""
        reached = np.flatnonzero(self.weights @ is_wanted.astype(np.float32))
        first, last = (reached[0], reached[-1] + 1) if len(reached) else (0, 0)
        return _Axis(self.start + int(first), self.cells, self.weights[first:last])
