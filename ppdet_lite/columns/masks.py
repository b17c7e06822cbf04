"""Instance masks as a column: polygons, or COCO's run-length encoding (RLE)."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ppdet_lite.columns.patches import Patch, runs_of
from ppdet_lite.columns.prototypes import Prototypes
from ppdet_lite.structures import Objects
from ppdet_lite.structures.columns import Colour, Column
from ppdet_lite.structures.geometry import Matrix, Size, scaling

Rle = dict[str, Any]
"""`{"size": [height, width], "counts": ...}`."""

Segmentation = list[NDArray[np.float64]] | Rle
"""One object's polygons, each [points, 2] as x and y, or its RLE. [] if it is only a box."""

MASKS = "masks"  # the column's name
# pycocotools crashes on a damaged RLE, and takes memory for each pixel of a polygon's edges.
_MAX_SIDE, _MAX_PIXELS = 100_000, 2**29
_RLE_TEXT = re.compile(r"([P-o]{0,6}[0-O])*")
_MIN_CLOSE_IOU = 0.9
_LARGE_PATCH = 6  # from a sixth of the image on, it is faster to encode all of the image
_OPACITY = 0.4


class Masks(Column):
    """A `Segmentation` for each object. Those of detections are always RLE."""

    key = "segmentation"

    @classmethod
    def parse(cls, stated: Any) -> Segmentation:
        if not stated or (isinstance(stated, dict) and stated.get("counts") in ([], "")):
            return []  # some tools write 0, false, or an RLE without runs
        try:
            return _parse_rle(stated) if isinstance(stated, dict) else _parse_polygons(stated)
        except (LookupError, TypeError, ValueError, OverflowError):
            raise ValueError(
                f"must be polygons of x, y pairs below {_MAX_SIDE:,}, or a run-length encoded mask "
                "whose runs fit its size"
            ) from None

    @classmethod
    def parse_result(cls, stated: Any) -> Rle:
        return compressed(_parse_rle(dict(stated)))  # `dict` refuses polygons

    @classmethod
    def from_box(cls, box: NDArray[np.float64]) -> Segmentation:
        """A box is not passed off as a mask. Mask losses and mask AP leave such an object out."""
        return []

    @classmethod
    def of(cls, values: Iterable[Segmentation]) -> Masks:
        return cls(np.fromiter(values, object))

    @classmethod
    def from_output(cls, output: NDArray[Any], rows: NDArray[np.intp], size: Size) -> Masks:
        return cls.of(encode_mask(output[row], *size) for row in rows)

    @classmethod
    def from_detections(
        cls,
        output: NDArray[Any] | Prototypes,
        rows: NDArray[np.intp],
        boxes: NDArray[Any],
        size: Size,
    ) -> Masks:
        """An array is whole masks [N, H, W], or box masks [N, 1, S, S] that span the boxes."""
        if isinstance(output, Prototypes):
            return cls.of(_encode(patch, size) for patch in output.patches(rows, boxes, size))
        if output.ndim != 4:
            return cls.from_output(output, rows, size)
        pairs = zip(output[rows, 0], boxes, strict=True)
        return cls.of(_encode(Patch.of_box_mask(*pair, size), size) for pair in pairs)

    @classmethod
    def concat(cls, parts: Sequence[Masks], size: Size) -> Masks:
        return cls.of(
            _warp_rle(one, scaling(), size)
            if isinstance(one, dict) and tuple(one["size"]) != size
            else one
            for part in parts
            for one in part.values
        )

    @classmethod
    def collate(cls, parts: Sequence[Masks], valid: NDArray[np.bool_]) -> tuple[Masks, ...]:
        """Masks stay on the host, where a head rasterises them for its RoIs."""
        return tuple(parts)

    def warp(self, matrix: Matrix, size: Size) -> Masks:
        linear, shift = matrix[:, :2].T, matrix[:, 2]
        return self.of(
            _warp_rle(one, matrix, size)
            if isinstance(one, dict)
            else [polygon @ linear + shift for polygon in one]
            for one in self.values
        )

    def clip(self, size: Size) -> tuple[Masks, NDArray[np.bool_]]:
        clipped = self.of(_clip(one, size) for one in self.values)
        pairs = zip(self.values, clipped.values, strict=True)
        return clipped, np.array([not old or _has_area(new) for old, new in pairs], bool)

    def bounds(self, boxes: NDArray[Any]) -> NDArray[Any]:
        tight = boxes.copy()
        for box, one in zip(tight, self.values, strict=True):
            if isinstance(one, dict):
                x, y, width, height = coco_mask.toBbox(compressed(one))
                box[:] = x, y, x + width, y + height
            elif one:
                points = np.concatenate(one)
                box[:] = *points.min(axis=0), *points.max(axis=0)
        return tight

    def outlines(self) -> list[Segmentation]:
        return list(self.values)

    def draw(self, pixels: NDArray[np.uint8], colours: Sequence[Colour], line: int) -> None:
        size, line = (pixels.shape[0], pixels.shape[1]), max(1, line // 2)
        for one, colour in zip(self.values, colours, strict=True):
            if one:
                patch = Patch.of_rle(as_rle(one, size)).padded(line + 2, size)
                _draw_mask(patch.within(pixels), patch.pixels, colour, line)

    def is_close(self, row: int, other: Masks, other_row: int) -> bool:
        pair = self.values[row], other.values[other_row]
        iou = 1 if pair[0] == pair[1] else coco_mask.iou([pair[0]], [pair[1]], [0])[0, 0]
        return iou >= _MIN_CLOSE_IOU

    def to_json(self) -> list[Any]:
        return [
            _with_text_counts(one)
            if isinstance(one, dict)
            else [polygon.ravel().tolist() for polygon in one if len(polygon) >= 3]
            for one in self.values
        ]

    def to_numpy(self, size: Size) -> NDArray[np.bool_]:
        """[N, H, W], of RLE only."""
        masks = np.zeros((len(self), *size), bool)  # takes memory only where it is written
        for mask, patch in zip(masks, map(Patch.of_rle, self.values), strict=True):
            patch.within(mask)[:] = patch.pixels
        return masks


def masks_of(objects: Objects) -> Masks:
    """Their column, or else one that says that none of them has a mask."""
    return cast(Masks, objects.extra.get(MASKS) or Masks.of([] for _ in range(len(objects))))


def encode_mask(mask: NDArray[Any], height: int, width: int, x: int = 0, y: int = 0) -> Rle:
    """The RLE of an image of this size that has `mask` with its corner at (x, y)."""
    visible = mask[: height - y, : width - x] > 0
    # Runs go down the columns. They are found within `mask`, since the image may be far larger.
    used = np.flatnonzero(visible.any(axis=0))
    edges = np.diff(visible.T[used], prepend=False, append=False)
    columns, rows = np.divmod(np.flatnonzero(edges), edges.shape[1])
    changes, repeats = np.unique((used[columns] + x) * height + rows + y, return_counts=True)
    changes = changes[(repeats == 1) & (changes < height * width)]
    runs = np.diff(changes, prepend=0, append=height * width).tolist()
    return _with_text_counts(compressed({"size": [height, width], "counts": runs}))


def decode_mask(rle: Rle) -> NDArray[np.uint8]:
    return np.ascontiguousarray(coco_mask.decode(rle))


def compressed(rle: Rle) -> Rle:
    """The form that pycocotools computes with. Files may also give the runs as a list."""
    return coco_mask.frPyObjects(rle, *rle["size"]) if isinstance(rle["counts"], list) else rle


def _parse_polygons(stated: Any) -> list[NDArray[np.float64]]:
    nested = stated if isinstance(stated[0], list) else [stated]
    polygons = [np.array(polygon, np.float64).reshape(-1, 2) for polygon in nested]
    if not all((abs(polygon) < _MAX_SIDE).all() for polygon in polygons):
        raise ValueError
    return [polygon for polygon in polygons if len(polygon) >= 3]


def _parse_rle(stated: Rle) -> Rle:
    height, width = (int(float(side)) for side in stated["size"])
    if not isinstance(counts := stated["counts"], str):
        counts = [int(float(run)) for run in counts]
    elif not _RLE_TEXT.fullmatch(counts):
        raise ValueError
    if min(height, width) < 1 or height * width > _MAX_PIXELS:
        raise ValueError
    runs_of(rle := {"size": [height, width], "counts": counts})
    return rle


def _with_text_counts(rle: Rle) -> Rle:
    counts = rle["counts"]
    text = counts.decode("ascii") if isinstance(counts, bytes) else counts
    return {"size": [int(side) for side in rle["size"]], "counts": text}


def as_rle(one: Segmentation, size: Size) -> Rle:
    """Polygons are rasterised in an image of `size`."""
    if isinstance(one, dict):
        return one
    if not one:
        return encode_mask(np.zeros((1, 1)), *size)
    return coco_mask.merge(coco_mask.frPyObjects([part.ravel().tolist() for part in one], *size))


def _draw_mask(
    pixels: NDArray[np.uint8], mask: NDArray[np.uint8], colour: Colour, line: int
) -> None:
    blend = np.column_stack([np.eye(3) * (1 - _OPACITY), np.multiply(colour, _OPACITY)])
    mask = np.ascontiguousarray(mask)
    cv2.copyTo(cv2.transform(pixels, blend), mask, pixels)
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(pixels, contours, -1, colour, line, cv2.LINE_AA)


def _encode(patch: Patch, size: Size) -> Rle:
    if patch.pixels.size * _LARGE_PATCH < size[0] * size[1]:
        return encode_mask(patch.pixels, *size, patch.x, patch.y)
    image = np.zeros(size, np.uint8, order="F")
    visible = patch.within(image)
    visible[:] = patch.pixels[: visible.shape[0], : visible.shape[1]]
    return _with_text_counts(coco_mask.encode(image))


def _warp_rle(rle: Rle, matrix: Matrix, size: Size) -> Rle:
    # Without a margin, OpenCV would count a point on the patch's very edge as inside it.
    return _encode(Patch.of_rle(rle).padded(1, rle["size"]).warp(matrix, size), size)


def _has_area(one: Segmentation) -> bool:
    return bool(coco_mask.area(compressed(one)) if isinstance(one, dict) else one)


def _clip(one: Segmentation, size: Size) -> Segmentation:
    if isinstance(one, dict):
        return one
    return [kept for polygon in one if len(kept := clip_polygon(polygon, size)) >= 3]


def clip_polygon(points: NDArray[np.float64], size: Size) -> NDArray[np.float64]:
    """The part that lies in an image of `size`."""
    for axis, limit in enumerate(size[::-1]):
        points = _clip_at_edge(points, points[:, axis])
        points = _clip_at_edge(points, limit - points[:, axis])
    return points


def _clip_at_edge(points: NDArray[np.float64], depth: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sutherland-Hodgman for one edge. `depth` is how far inside that edge each point lies."""
    inside = depth >= 0
    if inside.all():
        return points
    crosses = inside != np.roll(inside, -1)
    along = np.divide(depth, depth - np.roll(depth, -1), out=np.zeros(len(depth)), where=crosses)
    crossings = points + along[:, None] * (np.roll(points, -1, axis=0) - points)
    return np.stack([points, crossings], axis=1)[np.stack([inside, crosses], axis=1)]
