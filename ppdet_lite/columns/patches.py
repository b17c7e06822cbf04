"""The part of a mask within its box, which costs no more in a large image than in a small one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures.geometry import Matrix, Size, warp_image

BOX_MASK_THRESHOLD = 0.5
"""A box mask is a small grid of values over a box. The object is where they reach this."""
BOX_MASK_LEVELS = 1 << 14
"""What an exported graph multiplies the values by, to give them as integers."""


class Patch(NamedTuple):
    """A mask that is empty outside `pixels`, whose corner is at (x, y) in the image.

    Runs go down the columns, so patches are computed as their transposes.
    """

    pixels: NDArray[np.uint8] = np.zeros((1, 1), np.uint8)  # 0 or 1
    x: int = 0
    y: int = 0

    @classmethod
    def of_rle(cls, rle: Mapping[str, Any]) -> Patch:
        """The mask's bounding box."""
        height, runs = rle["size"][0], runs_of(rle)
        lengths = runs[1::2]
        starts, lengths = (np.cumsum(runs)[1::2] - lengths)[lengths > 0], lengths[lengths > 0]
        if not len(starts):
            return cls()
        columns, rows = np.divmod(starts, height)
        top, bottom = int(rows.min()), int((rows + lengths).max())
        if bottom > height:  # a run goes on in the next column
            top, bottom = 0, height
        left, right = int(columns[0]), int(starts[-1] + lengths[-1] - 1) // height + 1
        starts = (columns - left) * (bottom - top) + rows - top
        changes = np.column_stack([starts, starts + lengths]).ravel()
        runs = np.diff(changes, prepend=0, append=(right - left) * (bottom - top))
        values = np.repeat(np.arange(len(runs), dtype=np.uint8) % 2, runs)
        return cls(values.reshape(right - left, bottom - top).T, left, top)

    @classmethod
    def of_box_mask(cls, values: NDArray[np.floating], box: NDArray[Any], size: Size) -> Patch:
        """Resize `values` bilinearly into `box`, in an image of `size`, and threshold them."""
        if not np.isfinite(box).all():
            return cls()
        x, weights_x = _interpolation_weights(box[0], box[2], size[1], values.shape[1])
        y, weights_y = _interpolation_weights(box[1], box[3], size[0], values.shape[0])
        columns = weights_x @ (weights_y @ values).T >= BOX_MASK_THRESHOLD
        return cls(columns.view(np.uint8).T, x, y)

    def within(self, image: NDArray[Any]) -> NDArray[Any]:
        """The view of an image that the patch covers."""
        height, width = self.pixels.shape
        return image[self.y : self.y + height, self.x : self.x + width]

    def padded(self, margin: int, size: Size) -> Patch:
        """With an empty margin, as far as an image of `size` has room."""
        start = np.array([self.y, self.x])
        before, after = start.clip(0, margin), (size - start - self.pixels.shape).clip(0, margin)
        y, x = (start - before).tolist()
        return Patch(np.pad(self.pixels, np.column_stack([before, after])), x, y)

    def warp(self, matrix: Matrix, size: Size) -> Patch:
        """After an affine transform onto an image of `size`."""
        height, width = self.pixels.shape
        linear, corner = matrix[:, :2], matrix @ (self.x, self.y, 1)
        corners = [[0, 0], [width, 0], [0, height], [width, height]] @ linear.T + corner
        limits = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
        start, end = np.clip(limits, 0, size[::-1]).astype(int)
        if (start == end).any():
            return Patch()
        transposed = np.column_stack([linear, corner - start])[::-1, [1, 0, 2]]
        columns = warp_image(self.pixels.T, transposed, tuple(end - start), cv2.INTER_NEAREST, 0)
        return Patch(columns.T, *start.tolist())


def runs_of(rle: Mapping[str, Any]) -> NDArray[np.int64]:
    """Raises ValueError unless they fit the mask's size."""
    (height, width), counts = rle["size"], rle["counts"]
    runs = np.array(counts, np.int64) if isinstance(counts, list) else _parse_runs(counts)
    if runs.min(initial=0) < 0 or runs.sum(dtype=np.float64) > height * width:
        raise ValueError(f"the runs of a mask do not fit its size, {width} x {height}")
    return runs


def _parse_runs(text: str | bytes) -> NDArray[np.int64]:
    """COCO writes a number as signed groups of five bits, in which a sixth says that more follow.

    From the fourth on, a number is the difference from the run that is two before it.
    """
    data = text.encode() if isinstance(text, str) else text
    codes = np.frombuffer(data, np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes & 32 == 0) + 1
    if not len(ends):
        return np.zeros(0, np.int64)
    lengths = np.diff(ends, prepend=0)
    places = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
    runs = np.add.reduceat((codes[: ends[-1]] & 31) << 5 * places, ends - lengths)
    runs -= (codes[ends - 1] >> 4 & 1) << 5 * lengths
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs


def _interpolation_weights(
    start: float, end: float, length: int, bins: int
) -> tuple[int, NDArray[np.float32]]:
    """The first pixel that the bins from `start` to `end` reach, and each pixel's weights."""
    bin_size = np.float32(max(end - start, 1e-6) / bins)
    first, last = np.clip([start - bin_size, end + bin_size + 1], 0, length).astype(int).tolist()
    positions = (np.arange(first, last, dtype=np.float32) + 0.5 - start) / bin_size - 0.5
    return first, (1 - np.abs(positions[:, None] - np.arange(bins, dtype=np.float32))).clip(min=0)
