"""Seeded labels and detections with COCO's proportions, to time an evaluation on."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

_CLASSES, _WIDTH, _HEIGHT = 80, 640, 480


def write_scenes(folder: Path, images: int, detections_each: int = 100) -> tuple[Path, Path]:
    """A label file and a result file. Half of the detections lie near an object."""
    rng = np.random.default_rng(0)
    (folder / "image.jpg").touch()
    annotations: list[dict[str, object]] = []
    results = []
    for image in range(1, images + 1):
        count = int(rng.integers(1, 14))
        boxes, labels = (
            _boxes(rng, count + detections_each),
            rng.integers(1, _CLASSES + 1, count + detections_each),
        )
        aimed_at = rng.integers(count, size=detections_each // 2)
        near = slice(count, count + len(aimed_at))
        jitter = rng.normal(0, 0.12, (len(aimed_at), 4)) * np.tile(boxes[aimed_at, 2:], 2)
        boxes[near], labels[near] = (boxes[aimed_at] + jitter).clip(1), labels[aimed_at]
        for row, (box, label) in enumerate(
            zip(boxes.round(2).tolist(), labels.tolist(), strict=True)
        ):
            record = {"image_id": image, "category_id": label, "bbox": box}
            if row < count:
                annotations.append(
                    record | {"id": len(annotations) + 1, "area": box[2] * box[3], "iscrowd": 0}
                )
            else:
                results.append(record | {"score": float(rng.random(dtype=np.float32))})
    labelled = {
        "info": {},
        "images": [
            {"id": n, "file_name": "image.jpg", "width": _WIDTH, "height": _HEIGHT}
            for n in range(1, images + 1)
        ],
        "annotations": annotations,
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, _CLASSES + 1)],
    }
    (folder / "labels.json").write_text(json.dumps(labelled))
    (folder / "detections.json").write_text(json.dumps(results))
    return folder / "labels.json", folder / "detections.json"


def _boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    sizes = np.exp(rng.uniform(np.log(8), np.log(300), (count, 2)))
    return np.hstack([rng.random((count, 2)) * ([_WIDTH, _HEIGHT] - sizes), sizes])
