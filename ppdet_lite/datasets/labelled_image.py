"""An image's labels as plain values: what the readers yield, and what the writers take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ppdet_lite.columns import quads
from ppdet_lite.columns.masks import Masks, Rle, Segmentation
from ppdet_lite.datasets.polygons import rectangle
from ppdet_lite.structures.columns import Columns
from ppdet_lite.structures.geometry import Size

PIXEL_DECIMALS = 2
_RECTANGLE_PIXELS, _RECTANGLE_FRACTION = 0.05, 0.002  # by which rounding moves a corner

Box = tuple[float, float, float, float]  # x1, y1, x2, y2


class Annotation(NamedTuple):
    """One object. It has polygons, a mask, or neither."""

    name: str  # of its class
    box: Box
    polygons: Sequence[list[float]] = ()  # each is x and y in turn
    mask: Rle | None = None
    crowd: bool = False
    difficult: bool = False
    ignored: bool = False  # used in evaluation, but not in training
    score: float | None = None  # if a model found it
    fields: Mapping[str, Any] = {}  # the values of other columns, by key and in COCO's form
    is_rotated: bool = False  # whether its one polygon is the four corners of a rotated box

    @classmethod
    def of_polygons(cls, name: str, *polygons: NDArray[Any]) -> Annotation:
        """Each polygon is [points, 2]. The box encloses them all."""
        points = np.concatenate(polygons)
        (x1, y1), (x2, y2) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        return cls(name, (x1, y1, x2, y2), [polygon.ravel().tolist() for polygon in polygons])

    @classmethod
    def of_mask(cls, name: str, mask: Rle) -> Annotation:
        x, y, width, height = coco_mask.toBbox(mask).tolist()
        return cls(name, (x, y, x + width, y + height), mask=mask)

    def with_columns(self, columns: Columns) -> Annotation:
        """With the values of these columns, which have one row."""
        one = self
        for name, column in columns.items():
            if (corners := column.box_corners()) is not None:
                shape = self.of_polygons(self.name, corners[0].astype(np.float64))
                one = one._replace(box=shape.box, polygons=shape.polygons, is_rotated=True)
            elif outlines := column.outlines():
                one = one._with_outline(outlines[0])
            else:
                [value] = column.to_json()
                one = one._replace(fields={**one.fields, column.key_in_labels(name): value})
        return one

    def _with_outline(self, outline: Segmentation) -> Annotation:
        """Some tools give a plain box its own corners as an outline, which adds nothing."""
        if isinstance(outline, dict):
            return self._replace(mask=Masks.of([outline]).to_json()[0])
        if len(outline) == 1 and np.array_equal(outline[0], rectangle(*self.box)):
            return self
        return self._replace(polygons=[polygon.ravel().tolist() for polygon in outline])

    @property
    def is_rectangle(self) -> bool:
        """Whether it is a rotated box that a centre, two sides and an angle describe."""
        if not self.is_rotated:
            return False
        stated, fitted = np.reshape(self.polygons, (4, 1, 2)), self.rectangle()
        errors = abs(stated - quads.of_rectangle(*fitted)).max(axis=2).min(axis=1)
        return bool(errors.max() <= _RECTANGLE_PIXELS + _RECTANGLE_FRACTION * max(fitted[2:4]))

    def rectangle(self) -> tuple[float, ...]:
        """Of a rotated box: the centre, the sides, and the least angle from upright, in radians."""
        return quads.smallest_rectangle(np.reshape(self.polygons, (4, 2)), least_degrees=-45)

    def scaled(self, x: float, y: float) -> Annotation:
        """The box and the polygons, multiplied by these factors."""
        x1, y1, x2, y2 = self.box
        polygons = [(np.reshape(one, (-1, 2)) * (x, y)).ravel().tolist() for one in self.polygons]
        return self._replace(box=(x1 * x, y1 * y, x2 * x, y2 * y), polygons=polygons)

    def rounded(self) -> Annotation:
        """To a hundredth of a pixel, which restores whole pixels from rounded fractions."""
        x1, y1, x2, y2 = (round(float(value), PIXEL_DECIMALS) for value in self.box)
        polygons = [np.round(polygon, PIXEL_DECIMALS).tolist() for polygon in self.polygons]
        return self._replace(box=(x1, y1, x2, y2), polygons=polygons)


class LabelledImage(NamedTuple):
    name: str  # the image's path, as the label file has it
    annotations: Sequence[Annotation]
    size: Size = (0, 0)  # height and width; 0 if the labels do not state them
    subset: str = ""  # the name of its split, if the labels state it
    by_model: bool = False  # whether the annotations are detections
    regions: Sequence[Box] = ()  # marked to be ignored
