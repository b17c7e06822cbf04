"""Finding small objects in a large image, tile by tile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ppdet_lite.errors import UserError
from ppdet_lite.runtime.merging import merge_tiles
from ppdet_lite.structures import Detections
from ppdet_lite.tasks.detections import decode_mask, encode_mask


class Tile(NamedTuple):
    x1: int
    y1: int
    x2: int
    y2: int


@dataclass(frozen=True)
class Slicing:
    """How an image is cut into overlapping tiles, and how their detections are joined.

    Of two boxes of one class, `nms` drops the weaker when they overlap by more than
    `match_threshold`, measured over their union (`iou`) or over the smaller box (`ios`).
    A box that a tile's edge has cut yields to the whole one, which takes the better score.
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
        for key, (is_kept, rule) in rules.items():
            if not is_kept:
                raise UserError(f"{key} is {getattr(self, key)!r}, but must be {rule}.")

    def tiles(self, height: int, width: int) -> list[Tile]:
        """Tiles of one size that cover the image; the last of a row is moved back to fit."""
        rows, columns = map(_spans, (height, width), self.slice_size, self.overlap_ratio)
        return [Tile(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns]

    def combine(self, tiles: Sequence[Tile], found: Sequence[Detections]) -> Detections:
        """The detections of each tile as those of the whole image, best score first."""
        tile_of = np.repeat(np.arange(len(tiles)), [len(part) for part in found])
        corners = np.array(tiles, np.float32)[tile_of, :2]
        joined = Detections(
            found[0].image_id,
            np.concatenate([part.boxes for part in found]) + np.tile(corners, 2),
            np.concatenate([part.scores for part in found]),
            np.concatenate([part.labels for part in found]),
        )
        if self.combine_method == "nms":
            rows, scores = merge_tiles(
                joined, np.array(tiles), tile_of, self.match_threshold, self.match_metric
            )
            joined = replace(joined, scores=scores)
        else:
            rows = np.argsort(-joined.scores, kind="stable")
        if found[0].masks is None:
            return joined.select(rows)
        masks = [mask for part in found for mask in part.masks or ()]
        height, width = tiles[-1].y2, tiles[-1].x2
        placed = tuple(
            encode_mask(decode_mask(masks[row]), height, width, *corners[row].astype(int))
            for row in rows
        )
        return replace(joined.select(rows), masks=placed)


def _spans(length: int, size: int, overlap: float) -> list[tuple[int, int]]:
    size = min(size, length)
    starts = [*range(0, length - size, size - int(size * overlap)), length - size]
    return [(start, start + size) for start in starts]
