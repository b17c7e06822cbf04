"""Sliced inference: cut a large image into tiles, and combine their detections."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ppdet_lite.errors import UserError
from ppdet_lite.runtime.tile_merging import merge_tiles
from ppdet_lite.structures import Detections
from ppdet_lite.structures.geometry import scaling


class Tile(NamedTuple):
    x1: int
    y1: int
    x2: int
    y2: int


@dataclass(frozen=True)
class Slicing:
    """How an image is cut into overlapping tiles, and how their detections are joined.

    Of two boxes of one class, `nms` drops the lower-scoring one if they overlap by more than
    `match_threshold`, as intersection over union (`iou`) or over the smaller box (`ios`).
    A box that a tile's edge truncates is replaced by the complete one, which gets the higher score.
    """

    slice_size: tuple[int, int] = (640, 640)  # height and width
    overlap_ratio: tuple[float, float] = (0.25, 0.25)
    combine_method: Literal["nms", "concat"] = "nms"
    match_threshold: float = 0.6
    match_metric: Literal["iou", "ios"] = "ios"

    def __post_init__(self) -> None:
        rules = {
            "slice_size": (min(self.slice_size) >= 1, "at least 1"),
            "overlap_ratio": (all(0 <= r < 1 for r in self.overlap_ratio), "from 0 to under 1"),
            "combine_method": (self.combine_method in ("nms", "concat"), "nms or concat"),
            "match_threshold": (0 < self.match_threshold <= 1, "over 0 and at most 1"),
            "match_metric": (self.match_metric in ("iou", "ios"), "iou or ios"),
        }
        for key, (is_valid, rule) in rules.items():
            if not is_valid:
                raise UserError(f"{key} is {getattr(self, key)!r}, but must be {rule}.")

    def tiles(self, height: int, width: int) -> list[Tile]:
        """Tiles of one size that cover the image; the last in a row is shifted back to fit."""
        rows, columns = map(_spans, (height, width), self.slice_size, self.overlap_ratio)
        return [Tile(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns]

    def combine(self, tiles: Sequence[Tile], found: Sequence[Detections]) -> Detections:
        """Merge the tiles' detections into those of the full image, best score first."""
        tile_of = np.repeat(np.arange(len(tiles)), [len(part) for part in found])
        size = tiles[-1].y2, tiles[-1].x2
        shifted = [
            part.rescaled(scaling(shift=(tile.x1, tile.y1)), size)
            for tile, part in zip(tiles, found, strict=True)
        ]
        joined = Detections.concat(shifted, size)
        if self.combine_method == "concat":
            return joined.select(np.argsort(-joined.scores, kind="stable"))
        rows, scores = merge_tiles(
            joined, np.array(tiles), tile_of, self.match_threshold, self.match_metric
        )
        return replace(joined, scores=scores).select(rows)


def _spans(length: int, size: int, overlap: float) -> list[tuple[int, int]]:
    size = min(size, length)
    starts = [*range(0, length - size, size - int(size * overlap)), length - size]
    return [(start, start + size) for start in starts]
