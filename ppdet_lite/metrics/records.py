"""Detections as the records of COCO's result files, `bbox.json` and `mask.json`, and back."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.errors import DataError
from ppdet_lite.files import collector_paused, read_text
from ppdet_lite.metrics.columns import xywh
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.structures import Classes, Detections, Rle

Record = dict[str, Any]
IdWriter = Callable[[int], int | str]


def coco_records(
    detections: Sequence[Detections], classes: Classes, stated_id: IdWriter = int
) -> list[Record]:
    """With no `classes`, a label stands for its category id.

    `stated_id` is the data set's method of that name, for label files whose image ids are text.
    """
    return [
        record
        for found in detections
        for record in _records(found, classes, stated_id, "bbox", xywh(found.boxes).tolist())
    ]


def mask_records(
    detections: Sequence[Detections], classes: Classes, stated_id: IdWriter = int
) -> list[Record]:
    return [
        record
        for found in detections
        if found.masks is not None
        for record in _records(
            found, classes, stated_id, "segmentation", list(map(_as_json, found.masks))
        )
    ]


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
            mask = _compressed(record["segmentation"]) if record.get("segmentation") else None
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
    return [
        Detections(id_, t[:, :4], t[:, 4], t[:, 5].astype(np.int64), tuple(masks[id_]) or None)
        for id_, t in tables.items()
    ]


def read_results(boxes_file: Path, masks_file: Path, dataset: LabelledImages) -> list[Detections]:
    """The detections of one evaluation, from either of its files or from both."""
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
    return [replace(one, masks=other.masks) for one, other in zip(boxed, masked, strict=True)]


def _ranked(detections: list[Detections]) -> list[Detections]:
    by_image = sorted(detections, key=lambda found: found.image_id)
    return [found.select(np.lexsort((-found.scores, found.labels))) for found in by_image]


def _are_same(one: Detections, other: Detections) -> bool:
    return (
        one.image_id == other.image_id
        and np.array_equal(one.labels, other.labels)
        and np.allclose(one.scores, other.scores)
    )


def _records(
    found: Detections, classes: Classes, stated_id: IdWriter, key: str, shapes: list[Any]
) -> Iterator[Record]:
    image_id = stated_id(int(found.image_id))
    labels, scores = found.labels.tolist(), found.scores.tolist()
    for label, score, shape in zip(labels, scores, shapes, strict=True):
        if classes and not 0 <= label < len(classes):
            raise DataError(
                f"A detection has the label {label}, but there are {len(classes)} classes. "
                "Check num_classes and the weights."
            )
        category_id = int(classes[label].id) if classes else label
        yield {"image_id": image_id, "category_id": category_id, key: shape, "score": score}


def _as_json(mask: Rle) -> Rle:
    counts = mask["counts"]
    text = counts.decode("ascii") if isinstance(counts, bytes) else counts
    return {"size": [int(side) for side in mask["size"]], "counts": text}


def _compressed(mask: Rle) -> Rle:
    from pycocotools.mask import frPyObjects

    height, width = map(int, mask["size"])
    return mask if isinstance(mask["counts"], str) else frPyObjects(mask, height, width)


def _box_around(mask: Any) -> list[float]:
    from hotcoco import mask as masks

    if mask is None:
        raise KeyError("bbox")
    return list(masks.to_bbox(mask))
