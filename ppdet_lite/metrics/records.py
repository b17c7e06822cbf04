"""Convert between detections and the records of COCO's result files."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ppdet_lite.errors import DataError
from ppdet_lite.files import collector_paused, read_text
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.metrics.tables import to_xywh
from ppdet_lite.structures import MASKS, Classes, Detections, Masks, Rle
from ppdet_lite.structures.masks import compressed

BOXES_FILE, MASKS_FILE = "bbox.json", "mask.json"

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
def read_detections(path: str | Path, dataset: LabelledImages) -> list[Detections]:
    """Read one result file. A record with only a mask gets the mask's bounding box."""
    from hotcoco import mask as coco_mask

    try:
        records = json.loads(read_text(Path(path), DataError))
    except (ValueError, RecursionError) as cause:
        raise DataError(f"{path} is not valid JSON: {cause}. Write it again.") from None
    if not isinstance(records, list):
        raise DataError(f"{path} is not a list of detections, as bbox.json and mask.json are.")
    labels = {category.id: label for label, category in enumerate(dataset.classes)}
    samples = (dataset[index] for index in range(len(dataset)))
    image_ids = {dataset.stated_id(sample.image_id): sample.image_id for sample in samples}
    rows, masks = defaultdict(list), defaultdict(list)
    for number, record in enumerate(records, 1):
        try:
            for key, known in (("image_id", image_ids), ("category_id", labels)):
                if record[key] not in known:
                    raise DataError(
                        f"{path}: detection {number} has the {key} {record[key]!r}, which "
                        f"{dataset.source} lacks. Evaluate on the data set that it was made for."
                    )
            image_id = image_ids[record["image_id"]]
            if mask := record.get("segmentation"):
                mask = compressed(cast(Rle, Masks.parse(dict(mask))))  # `dict` refuses polygons
                masks[image_id].append(mask)
            x, y, width, height = map(float, record.get("bbox") or coco_mask.to_bbox(mask))
            score, label = float(record["score"]), labels[record["category_id"]]
        except (KeyError, TypeError, ValueError, OverflowError):
            raise DataError(
                f"{path}: detection {number} needs an image_id, a category_id, a score, and a bbox "
                "[x, y, width, height] or a run-length segmentation."
            ) from None
        rows[image_id].append((x, y, x + width, y + height, score, label))
    if masks and sum(map(len, masks.values())) < len(records):
        raise DataError(f"{path}: only some detections have a segmentation. Give all one, or none.")
    detections = []
    for image_id, table in zip(rows, map(np.array, rows.values()), strict=True):
        boxes, scores, class_indices = table[:, :4], table[:, 4], table[:, 5].astype(np.int64)
        extra = {MASKS: Masks.of(masks[image_id])} if masks else {}
        detections.append(Detections(image_id, boxes, scores, class_indices, extra))
    return detections


def read_results(folder: Path, dataset: LabelledImages) -> list[Detections]:
    """Read a folder's `bbox.json`, its `mask.json`, or both merged."""
    boxes_file, masks_file = folder / BOXES_FILE, folder / MASKS_FILE
    if not (boxes_file.exists() and masks_file.exists()):
        return read_detections(masks_file if masks_file.exists() else boxes_file, dataset)
    boxed, masked = (_sort(read_detections(file, dataset)) for file in (boxes_file, masks_file))
    if len(boxed) != len(masked) or not all(map(_are_same, boxed, masked)):
        raise DataError(
            f"{boxes_file} and {masks_file} do not list the same detections. To score one of "
            "them, move the other out of that folder."
        )
    return [replace(one, extra=other.extra) for one, other in zip(boxed, masked, strict=True)]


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
