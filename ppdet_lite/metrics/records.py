"""Convert between detections and the records of COCO's result files."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.columns import MASKS, Masks
from ppdet_lite.errors import DataError
from ppdet_lite.files import collector_paused, read_text
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.metrics.tables import to_xywh
from ppdet_lite.structures import Classes, ColumnTypes, Detections

BOXES_FILE, MASKS_FILE, KEYPOINTS_FILE = "bbox.json", "mask.json", "keypoints.json"

_LARGEST = 1e15

Record = dict[str, Any]


def coco_records(
    found: Detections, classes: Classes, keys: Sequence[str], image_id: int | str, **more: Any
) -> list[Record]:
    """One record for each detection, with the fields `more` and `keys` ("bbox" or column names)."""
    records = [
        {"image_id": image_id, "category_id": _category_id(label, classes), **more}
        for label in found.labels.tolist()
    ]
    fields = dict(_as_json(found, key) for key in keys) | {"score": found.scores.tolist()}
    for field, values in fields.items():
        for record, value in zip(records, values, strict=True):
            record[field] = value
    return records


@collector_paused()
def read_detections(
    path: str | Path,
    dataset: LabelledImages,
    columns: ColumnTypes | None = None,
    *,
    has_boxes: bool = True,
) -> list[Detections]:
    """Read one result file, with those of the `columns` that it has. By default, with its masks.

    A record without a `bbox` gets the box around its column.
    """
    columns = {MASKS: Masks} if columns is None else columns
    try:
        records = json.loads(read_text(Path(path), DataError))
    except (ValueError, RecursionError) as cause:
        raise DataError(f"{path} is not valid JSON: {cause}. Write it again.") from None
    if not isinstance(records, list):
        raise DataError(f"{path} is not a list of detections, as bbox.json and mask.json are.")
    labels = {category.id: label for label, category in enumerate(dataset.classes)}
    samples = (dataset[index] for index in range(len(dataset)))
    image_ids = {dataset.stated_id(sample.image_id): sample.image_id for sample in samples}
    columns = {
        name: one for name, one in columns.items() if _all_have(one.key or name, records, path)
    }
    rows, values = defaultdict(list), defaultdict(list)
    for number, record in enumerate(records, 1):
        try:
            for key, known in (("image_id", image_ids), ("category_id", labels)):
                if record[key] not in known:
                    raise DataError(
                        f"{path}: detection {number} has the {key} {record[key]!r}, which "
                        f"{dataset.source} lacks. Evaluate on the data set that it was made for."
                    )
            image_id = image_ids[record["image_id"]]
            own = {name: one.parse_result(record[one.key or name]) for name, one in columns.items()}
            box = (record.get("bbox") or _box_around(own, columns)) if has_boxes else [0] * 4
            x, y, width, height = _numbers(box)
            [score], label = _numbers([record["score"]]), labels[record["category_id"]]
        except (KeyError, TypeError, ValueError, OverflowError):
            raise DataError(
                f"{path}: detection {number} needs an image_id, a category_id, a score, and a bbox "
                "[x, y, width, height] or a run-length segmentation. Any keypoints must be those "
                "of the labels."
            ) from None
        rows[image_id].append((x, y, x + width, y + height, score, label))
        values[image_id].append(own)
    detections = []
    for image_id, table in zip(rows, map(np.array, rows.values()), strict=True):
        boxes, scores, class_indices = table[:, :4], table[:, 4], table[:, 5].astype(np.int64)
        extra = {
            name: one.of([own[name] for own in values[image_id]]) for name, one in columns.items()
        }
        detections.append(Detections(image_id, boxes, scores, class_indices, extra))
    return detections


def _numbers(stated: Any) -> list[float]:
    """NaN and infinity stay, since a model that has diverged writes them."""
    numbers = list(map(float, stated))
    if not isinstance(stated, list) or any(_LARGEST < abs(one) < math.inf for one in numbers):
        raise ValueError("not a list of plausible numbers")
    return numbers


def _all_have(key: str, records: Sequence[Any], path: str | Path) -> bool:
    count = sum(
        isinstance(record, dict) and record.get(key) not in (None, []) for record in records
    )
    if 0 < count < len(records):
        raise DataError(f"{path}: only some detections have a {key}. Give all one, or none.")
    return count > 0


def _box_around(values: Mapping[str, Any], columns: ColumnTypes) -> list[float]:
    boxes = np.full((1, 4), np.nan)
    for name, column in columns.items():
        boxes = column.of([values[name]]).bounds(boxes)
    if np.isnan(boxes).any():
        raise ValueError("no box")
    return to_xywh(boxes)[0].tolist()


def read_results(
    files: Sequence[Path], dataset: LabelledImages, columns: ColumnTypes
) -> list[Detections]:
    """Read those of the `files` that exist. The first gives the boxes, and the others columns."""
    first, *others = [file for file in files if file.exists()] or files[:1]
    found = read_detections(first, dataset, columns)
    for file in others:
        found, more = _sort(found), _sort(read_detections(file, dataset, columns))
        if len(found) != len(more) or not all(map(_are_same, found, more)):
            raise DataError(
                f"{first} and {file} do not list the same detections. To score one of them, move "
                "the other out of that folder."
            )
        pairs = zip(found, more, strict=True)
        found = [replace(one, extra={**one.extra, **other.extra}) for one, other in pairs]
    return found


def _sort(detections: list[Detections]) -> list[Detections]:
    by_image = sorted(detections, key=lambda image: image.image_id)
    return [image.select(np.lexsort((-image.scores, image.labels))) for image in by_image]


def _are_same(one: Detections, other: Detections) -> bool:
    return (
        one.image_id == other.image_id
        and np.array_equal(one.labels, other.labels)
        and np.allclose(one.scores, other.scores)
    )


def _category_id(label: int, classes: Classes) -> int:
    if classes and not 0 <= label < len(classes):
        raise DataError(
            f"A detection has the label {label}, but there are {len(classes)} classes. "
            "Check num_classes and the weights."
        )
    return int(classes[label].id) if classes else label


def _as_json(image: Detections, key: str) -> tuple[str, list[Any]]:
    if key == "bbox":
        return key, to_xywh(image.boxes).tolist()
    return image.extra[key].key or key, image.extra[key].to_json()
