"""Detections as the records of COCO's result files, `bbox.json` and `mask.json`, and back."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.errors import DataError
from ppdet_lite.files import collector_paused, read_text
from ppdet_lite.metrics.columns import xywh
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.structures import MASKS, Classes, Detections, Masks, Rle
from ppdet_lite.structures.masks import compressed

BOXES_FILE, MASKS_FILE = "bbox.json", "mask.json"

Record = dict[str, Any]
IdWriter = Callable[[int], int | str]


def coco_records(
    detections: Sequence[Detections],
    classes: Classes,
    stated_id: IdWriter = int,
    keys: Sequence[str] = ("bbox",),
    more: Record | None = None,
) -> list[Record]:
    """A record for each detection, with `keys`: "bbox", or the names of columns.

    With no `classes`, a label stands for its category id. `stated_id` is the data set's method of
    that name, for label files whose image ids are text.
    """
    records = []
    for found in detections:
        image_id = stated_id(int(found.image_id))
        columns = dict(_as_json(found, key) for key in keys)
        for row, label in enumerate(found.labels.tolist()):
            record = {"image_id": image_id, "category_id": _category_id(label, classes)}
            record |= (more or {}) | {key: values[row] for key, values in columns.items()}
            records.append(record | {"score": float(found.scores[row])})
    return records


@collector_paused()
def read_detections(path: str | Path, dataset: LabelledImages) -> list[Detections]:
    """A result file's detections. Where a record has only a mask, the box is drawn around it."""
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
            mask = _rle(record["segmentation"]) if record.get("segmentation") else None
            x, y, width, height = map(float, record.get("bbox") or _box_around(mask))
            score, label = float(record["score"]), labels[record["category_id"]]
        except (KeyError, TypeError, ValueError):
            raise DataError(
                f"{path}: detection {number} needs an image_id, a category_id, a score, and a bbox "
                "[x, y, width, height] or a run-length segmentation."
            ) from None
        image_id = image_ids[record["image_id"]]
        rows[image_id].append((x, y, x + width, y + height, score, label))
        if mask is not None:
            masks[image_id].append(mask)
    if masks and sum(map(len, masks.values())) != len(records):
        raise DataError(f"{path}: only some detections have a segmentation. Give all one, or none.")
    tables = {image_id: np.array(image_rows) for image_id, image_rows in rows.items()}
    extra = {image_id: {MASKS: Masks.of(own)} for image_id, own in masks.items()}
    return [
        Detections(id_, t[:, :4], t[:, 4], t[:, 5].astype(np.int64), extra.get(id_, {}))
        for id_, t in tables.items()
    ]


def read_results(folder: Path, dataset: LabelledImages) -> list[Detections]:
    """The detections of one evaluation, from either of its files or from both."""
    boxes_file, masks_file = folder / BOXES_FILE, folder / MASKS_FILE
    if not masks_file.exists():
        return read_detections(boxes_file, dataset)
    masked = read_detections(masks_file, dataset)
    if not boxes_file.exists():
        return masked
    boxed, masked = _ranked(read_detections(boxes_file, dataset)), _ranked(masked)
    if len(boxed) != len(masked) or not all(map(_are_same, boxed, masked)):
        raise DataError(
            f"{boxes_file} and {masks_file} do not list the same detections. To score one of "
            "them, move the other out of that folder."
        )
    return [replace(one, extra=other.extra) for one, other in zip(boxed, masked, strict=True)]


def _ranked(detections: list[Detections]) -> list[Detections]:
    by_image = sorted(detections, key=lambda found: found.image_id)
    return [found.select(np.lexsort((-found.scores, found.labels))) for found in by_image]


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


def _as_json(found: Detections, key: str) -> tuple[str, list[Any]]:
    if key == "bbox":
        return key, xywh(found.boxes).tolist()
    return found.extra[key].key or key, found.extra[key].to_json()


def _rle(stated: Rle) -> Rle:
    height, width = map(int, stated["size"])
    return compressed({"size": [height, width], "counts": stated["counts"]})


def _box_around(mask: Any) -> list[float]:
    from hotcoco import mask as masks

    if mask is None:
        raise KeyError("bbox")
    return list(masks.to_bbox(mask))
