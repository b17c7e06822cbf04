"""Masks as weighted sums of a few maps, the prototypes of their image (Bolya et al., 2019)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ppdet_lite.columns.patches import Patch
from ppdet_lite.structures.geometry import Size

_HEADER = 8
_MASKS_AT_ONCE = 32
_BLOCK = 64  # pixels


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

    def patches(self, rows: NDArray[np.intp], boxes: NDArray[Any], size: Size) -> Iterator[Patch]:
        """The masks of one image's detections, at its original `size`."""
        for start in range(0, len(rows), _MASKS_AT_ONCE):
            part, image = slice(start, start + _MASKS_AT_ONCE), self.images[rows[0]]
            logits = np.tensordot(self.coefficients[rows[part]], self.maps[image], 1)
            for plane, box in zip(logits, boxes[part], strict=True):
                yield self._patch(plane, image, box, size)

    def _patch(self, logits: NDArray[Any], image: int, box: NDArray[Any], size: Size) -> Patch:
        """Only the pixels that the mask can reach are computed."""
        if not np.isfinite(box).all():
            return Patch()
        y, x = (self._axis(image, axis, box[1 - axis :: 2], size[axis]) for axis in (0, 1))
        if not (len(y.positions) and len(x.positions)):
            return Patch()
        values = logits[y.cells, x.cells]
        if self.within_boxes:
            values = np.tanh(values * 0.5) * 0.5 + 0.5  # a sigmoid that cannot overflow
        is_set = values > self.threshold
        if not is_set.any():
            return Patch()
        y, x = y.reaching(is_set.any(axis=1)), x.reaching(is_set.any(axis=0))
        columns = x.resize(np.ascontiguousarray(y.resize(values).T)) > self.threshold
        return Patch(columns.view(np.uint8).T, x.start, y.start) if columns.size else Patch()

    def _axis(self, image: int, axis: int, edges: NDArray[Any], pixels: int) -> _Axis:
        scale, length = self.scales[image, axis], self.input_size[axis]
        cells = self.maps.shape[2 + axis]
        start, end = np.ceil(edges * scale) if self.within_boxes else (0, length)
        first, last = np.clip([(start - 1) / scale, (end + 1) / scale + 1], 0, pixels).astype(int)
        centers = (np.arange(first, last, dtype=np.float32) + 0.5) * scale
        positions = (centers * (cells / length) - 0.5).clip(0, cells - 1)
        low, high = int(positions.min(initial=cells)), math.ceil(positions.max(initial=0)) + 1
        centers = centers.clip(0.5, length - 0.5)
        inside = (np.minimum(centers - start, end - centers) + 0.5).clip(0, 1)
        return _Axis(int(first), slice(low, high), positions - low, inside)


class _Axis(NamedTuple):
    """Linear resizing along one axis, from some cells to the pixels from `start` on."""

    start: int
    cells: slice
    positions: NDArray[np.float32]  # of each pixel, among the cells
    inside: NDArray[np.float32]  # how much of each pixel lies in the box

    def reaching(self, is_wanted: ArrayLike) -> _Axis:
        """Without the pixels at either end that no wanted cell reaches."""
        wanted = np.flatnonzero(is_wanted)
        first, last = np.searchsorted(self.positions, [wanted[0] - 1, wanted[-1] + 1])
        kept = slice(first, last)
        return _Axis(self.start + int(first), self.cells, self.positions[kept], self.inside[kept])

    def resize(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """From [cells, n] to [pixels, n]. Each block of pixels reads only the cells near it."""
        resized = np.empty((len(self.positions), values.shape[1]), np.float32)
        blocks = np.arange(len(resized)) // _BLOCK
        lows = self.positions[::_BLOCK].astype(int)
        offsets = self.positions - lows[blocks].astype(np.float32)
        near = np.arange(math.ceil(offsets.max(initial=0)) + 1, dtype=np.float32)
        weights = np.maximum(1 - np.abs(offsets[:, None] - near), 0) * self.inside[:, None]
        for block, low in enumerate(lows):
            pixels, read = slice(block * _BLOCK, (block + 1) * _BLOCK), values[low:][: len(near)]
            np.matmul(weights[pixels, : len(read)], read, out=resized[pixels])
        return resized
