"""Keypoints as a column."""

from __future__ import annotations

import copyreg
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns.skeleton import COCO_SKELETON, Skeleton, numbers_as_names
from ppdet_lite.errors import UserError
from ppdet_lite.structures.columns import Colour, Column
from ppdet_lite.structures.geometry import Matrix, Size

if TYPE_CHECKING:
    from typing_extensions import Self

KEYPOINTS = "keypoints"  # the column's name
VISIBLE = 2  # COCO's flag. A hidden point has 1, and one without a label 0
MIN_SCORE = 0.3  # for a predicted point to be drawn, or saved as a label
_SIDE_COLOURS = ((60, 230, 60), (255, 140, 0))  # of the first and the second point of a flip pair
_SUBPIXEL_BITS = 4


class NamedPoints(NamedTuple):
    """An object's field, with what its label file says of the points."""

    names: tuple[str, ...]  # none if the file has none
    values: Any  # x, y and visibility in turn
    is_ordered: bool = True  # whether all objects list all their points, in one order


class _ColumnType(type):
    """The class of `Keypoints`, so that pickle can rebuild what `for_skeleton` returns."""


class Keypoints(Column, metaclass=_ColumnType):
    """[N, K, 3]: x, y, and a label's visibility or a prediction's score.

    This class has COCO's skeleton, and `for_skeleton` gives the class for any other. Labels are
    read for that skeleton: their points are matched to it by name.
    """

    skeleton: ClassVar[Skeleton] = COCO_SKELETON
    one_per_sample: ClassVar[bool] = False  # for a top-down model, whose images are crops
    is_optional = True

    @classmethod
    def for_skeleton(cls, skeleton: Skeleton, *, one_per_sample: bool = False) -> type[Keypoints]:
        return _column_type(skeleton, one_per_sample)

    @classmethod
    def parse(cls, stated: Any) -> NDArray[np.float64] | None:
        """None if no point is labelled."""
        if not super().parse(stated.values if isinstance(stated, NamedPoints) else stated).any():
            return None
        points = cls.parse_result(stated)
        points[points[:, 2] <= 0] = 0
        return points if points.any() else None

    @classmethod
    def parse_result(cls, stated: Any) -> NDArray[np.float64]:
        names, values, is_ordered = (
            stated if isinstance(stated, NamedPoints) else NamedPoints((), stated)
        )
        numbers = super().parse(values)
        count = len(names) or max(numbers.size // 3, 1)
        if numbers.size != 3 * count:
            raise ValueError(f"must be x, y and a visibility for each of {count} points")
        points = np.zeros((len(cls.skeleton), 3))
        points[_positions(cls, names, count, is_ordered)] = numbers.reshape(-1, 3)
        return points

    @classmethod
    def from_box(cls, box: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.zeros((len(cls.skeleton), 3))

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self:
        return cls(np.array(values, np.float64).reshape(-1, len(cls.skeleton), 3))

    @classmethod
    def from_output(cls, output: NDArray[Any], rows: NDArray[np.intp], size: Size) -> Self:
        if len(rows) and output[0].size != 3 * len(cls.skeleton):
            raise UserError(
                f"The model gives keypoints of shape {list(output.shape[1:])}, but its skeleton "
                f"names {len(cls.skeleton)}. Give the skeleton that it was trained with."
            )
        return cls(output[rows].reshape(-1, len(cls.skeleton), 3))

    @classmethod
    def from_collated(cls, rows: NDArray[Any]) -> Self:
        return cls(rows)

    @property
    def is_labelled(self) -> NDArray[np.bool_]:
        """[N, K]."""
        return self.values[..., 2] > 0

    @property
    def can_mirror(self) -> bool:
        return self.skeleton.flip_pairs is not None

    def warp(self, matrix: Matrix, size: Size) -> Self:
        """A mirroring matrix swaps left and right."""
        values = self.values.copy()
        values[..., :2] = values[..., :2] @ matrix[:, :2].T + matrix[:, 2]
        values[~self.values.any(axis=2)] = 0
        is_mirrored = matrix[0, 0] * matrix[1, 1] < matrix[0, 1] * matrix[1, 0]
        return type(self)(values[:, self.skeleton.flip_order] if is_mirrored else values)

    def clip(self, size: Size) -> tuple[Self, NDArray[np.bool_]]:
        """A point outside the image loses its label. Its object stays."""
        points = self.values[..., :2]
        is_inside = ((points >= 0) & (points <= size[::-1])).all(axis=2, keepdims=True)
        return type(self)(np.where(is_inside, self.values, 0)), np.ones(len(self), bool)

    def bounds(self, boxes: NDArray[Any]) -> NDArray[Any]:
        """Points do not outline an object, so their box serves only where there is no other."""
        points = self.values[..., :2]
        return np.where(np.isnan(boxes), np.hstack([points.min(axis=1), points.max(axis=1)]), boxes)

    def as_labels(self, size: Size) -> Self:
        is_sure = self.values[..., 2:] >= MIN_SCORE
        flagged = np.where([False, False, True], VISIBLE, self.values.astype(np.float64))
        return type(self)(np.where(is_sure, flagged, 0)).clip(size)[0]

    def draw(self, pixels: NDArray[np.uint8], colours: Sequence[Colour], line: int) -> None:
        """Edges have their object's colour. The two points of a flip pair are green and orange."""
        pairs = self.skeleton.flip_pairs or ()
        sides = {point: _SIDE_COLOURS[n] for pair in pairs for n, point in enumerate(pair)}
        style, radius = (cv2.LINE_AA, _SUBPIXEL_BITS), (line + 1) << _SUBPIXEL_BITS
        for values, colour in zip(self.values, colours, strict=True):
            shown = {
                point: (round(x * 2**_SUBPIXEL_BITS), round(y * 2**_SUBPIXEL_BITS))
                for point, (x, y, score) in enumerate((values - (0.5, 0.5, 0)).tolist())
                if score >= MIN_SCORE and abs(x) + abs(y) < 1e6
            }
            for start, end in self.skeleton.edges:
                if start in shown and end in shown:
                    cv2.line(pixels, shown[start], shown[end], colour, line, *style)
            for point, centre in shown.items():
                cv2.circle(pixels, centre, radius, sides.get(point, (255,) * 3), cv2.FILLED, *style)

    def is_close(self, row: int, other: Self, other_row: int) -> bool:
        return bool((abs(self.values[row] - other.values[other_row]) <= (0.5, 0.5, 0.002)).all())

    def to_json(self) -> list[Any]:
        return self.values.reshape(-1, 3 * len(self.skeleton)).tolist()


@lru_cache(maxsize=1024)
def _positions(
    column: type[Keypoints], names: tuple[str, ...], count: int, is_ordered: bool
) -> list[int]:
    """Where an object's points are in the skeleton: by name, or by order if either has none."""
    skeleton = column.skeleton
    unknown = [name for name in names if name not in skeleton.names]
    if is_ordered and (skeleton.is_numbered or names in ((), numbers_as_names(count))):
        if count != len(skeleton):
            raise ValueError(f"has {count} points, but the skeleton has {len(skeleton)}")
        return list(range(count))
    if unknown:
        raise ValueError(f"has the point {unknown[0]!r}, which the model's skeleton lacks")
    return list(map(skeleton.names.index, names))


@cache
def _column_type(skeleton: Skeleton, one_per_sample: bool) -> type[Keypoints]:
    attributes = {"skeleton": skeleton, "one_per_sample": one_per_sample}
    return cast(type[Keypoints], _ColumnType("Keypoints", (Keypoints,), attributes))


def _reduce(cls: Any) -> Any:
    return cls.__name__ if cls is Keypoints else (_column_type, (cls.skeleton, cls.one_per_sample))


copyreg.pickle(_ColumnType, _reduce)
