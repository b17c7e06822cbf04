"""Per-object data besides the box and the class, such as masks, keypoints or a track id."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError
from ppdet_lite.structures.geometry import Matrix, Size

if TYPE_CHECKING:
    from typing_extensions import Self

    from ppdet_lite.columns import Segmentation
    from ppdet_lite.structures import Detections, Objects

Colour = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Column:
    """One value for each object of an image: a number, or an array of numbers.

    Its values do not change when the image is transformed. A subclass whose values are
    coordinates overrides `warp`, `clip` and `bounds`.
    """

    values: NDArray[Any]  # [N, ...]

    key: ClassVar[str | None] = None  # in COCO's files; by default the column's name
    label_key: ClassVar[str | None] = None  # if labels have it under another key than results
    is_optional: ClassVar[bool] = False  # if it is usual for an object to have no value

    @classmethod
    def key_in_labels(cls, name: str) -> str:
        return cls.label_key or cls.key or name

    @classmethod
    def parse(cls, stated: Any) -> Any:
        """One object's value from its JSON form. Raises ValueError with what it must be."""
        try:
            if (abs(value := np.asarray(stated, np.float64)) < 2.0**53).all():
                return value
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError("must be a number or a list of numbers")

    @classmethod
    def parse_result(cls, stated: Any) -> Any:
        """`parse`, for a record of a result file."""
        return cls.parse(stated)

    @classmethod
    def from_box(cls, box: NDArray[np.float64]) -> Any:
        """The value of an object whose labels lack this field. None refuses such labels."""
        return None

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self:
        """A column from one value for each object."""
        return cls(np.array(values))

    @classmethod
    def from_output(cls, output: NDArray[Any], rows: NDArray[np.intp], size: Size) -> Self:
        """The `rows` of a model's output that belong to one image of `size`."""
        return cls(output[rows])

    @classmethod
    def from_detections(
        cls, output: NDArray[Any], rows: NDArray[np.intp], boxes: NDArray[Any], size: Size
    ) -> Self:
        """`from_output`, for a column whose output is relative to the `boxes` of those rows."""
        return cls.from_output(output, rows, size)

    @classmethod
    def concat(cls, parts: Sequence[Self], size: Size) -> Self:
        """The objects of several images that now share one of `size`."""
        arrays = [part.values for part in parts]
        filled = [array for array in arrays if len(array)]  # an empty one may lack the row shape
        return cls(np.concatenate(filled) if filled else max(arrays, key=np.ndim))

    @classmethod
    def collate(cls, parts: Sequence[Self], valid: NDArray[np.bool_]) -> Any:
        """A batch's value for `Targets.extra`. An array is moved to the device as a tensor."""
        return padded(cls.concat(parts, (0, 0)).values, valid)

    @classmethod
    def from_collated(cls, rows: NDArray[Any]) -> Self | None:
        """One image's column from its rows of `collate`'s array, to draw. None draws nothing."""
        return None

    def __len__(self) -> int:
        return len(self.values)

    def select(self, rows: NDArray[np.intp]) -> Self:
        return type(self)(self.values[rows])

    @property
    def can_mirror(self) -> bool:
        """If not, transforms do not flip the image."""
        return True

    def warp(self, matrix: Matrix, size: Size) -> Self:
        """The values after an affine transform onto an image of `size`."""
        return self

    def clip(self, size: Size) -> tuple[Self, NDArray[np.bool_]]:
        """The values cut to an image of `size`, and which objects are still visible."""
        return self, np.ones(len(self), bool)

    def bounds(self, boxes: NDArray[Any]) -> NDArray[Any]:
        """Tight boxes after a rotation or a shear. `boxes` enclose the warped old ones."""
        return boxes

    def box_corners(self) -> NDArray[Any] | None:
        """[N, 4, 2], if the column holds the objects' true boxes, which upright ones enclose."""
        return None

    def outlines(self) -> Sequence[Segmentation] | None:
        """Each object's polygons or mask, if label files hold the column as those."""
        return None

    def as_labels(self, size: Size) -> Self:
        """Predicted values, as a label file should hold them."""
        return self

    def draw(self, pixels: NDArray[np.uint8], colours: Sequence[Colour], line: int) -> None:
        """Draw on an RGB image, under the boxes. `line` is the width of their lines."""

    def is_close(self, row: int, other: Self, other_row: int) -> bool:
        """Whether two predictions agree, for the check of an export."""
        return np.allclose(self.values[row], other.values[other_row], rtol=1e-3, atol=1e-3)

    def to_json(self) -> list[Any]:
        return self.values.tolist()

    def to_numpy(self, size: Size) -> NDArray[Any]:
        """The values as `Result.extra` gives them, for an image of `size`."""
        return self.values


Columns = Mapping[str, Column]
ColumnTypes = Mapping[str, type[Column]]


def padded(rows: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[Any]:
    """[B, N, ...]: `rows` where `valid` is true, and else zeros. As float32, int64 or bool."""
    dtype: Any = {"f": np.float32, "b": np.bool_}.get(rows.dtype.kind, np.int64)
    table = np.zeros(valid.shape + rows.shape[1:], dtype)
    table[valid] = rows
    return table


def columns_by_name(parts: Sequence[Objects | Detections]) -> dict[str, list[Column]]:
    """Each column's part of every image. Only an image with no objects may lack a column."""
    examples = {name: column for part in parts for name, column in part.extra.items()}
    if lacking := [name for name in examples for one in parts if one and name not in one.extra]:
        raise DataError(
            f"Only some images have '{lacking[0]}' for their objects. Give all of them that "
            "column, or none. A transform keeps columns by using `replace` and `Objects.select`."
        )
    return {
        name: [part.extra.get(name, example.select(np.arange(0))) for part in parts]
        for name, example in examples.items()
    }


def box_corners(part: Objects | Detections) -> NDArray[Any] | None:
    """[N, 4, 2], if the boxes are rotated."""
    found = (column.box_corners() for column in part.extra.values())
    return next((corners for corners in found if corners is not None), None)


def concat_columns(parts: Sequence[Objects | Detections], size: Size) -> Columns:
    return {name: own[0].concat(own, size) for name, own in columns_by_name(parts).items()}
