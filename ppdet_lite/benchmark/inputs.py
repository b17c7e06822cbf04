"""Write the input files that all sides of a benchmark read."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.benchmark.probe import WARM_UP, Job
from ppdet_lite.checkpoint.weights_choice import weights_override
from ppdet_lite.config import Config, dump_yaml
from ppdet_lite.config.settings import Settings
from ppdet_lite.errors import UserError
from ppdet_lite.machine import default_compute_threads, usable_cores
from ppdet_lite.weights import Weights, model_arrays, write_weights

_CLASSES, _WIDTH, _HEIGHT = 80, 640, 480


def write_model(folder: Path, config: Config, job: Job, size: int | None) -> dict[str, Any]:
    """Write the config, and weights for inference. Return the keys to add to `job`."""
    from ppdet_lite.engine import Trainer
    from ppdet_lite.hardware.device import gpu_count, worker_count

    trainer = Trainer(config, "eval" if job["task"] == "inference" else "train")
    config, device = trainer.workspace.config, trainer.settings.device
    if job["amp"]:
        _require_amp(config)
        config = config.override({"amp": False})  # for the sides that it is compared with
    threads = device.compute_threads or default_compute_threads()
    workers = min(worker_count(device, gpu_count() > 0), usable_cores())
    batch_size = config.get("TrainReader", {}).get("batch_size", 1)
    config_file, weights_file = folder / "benchmark.yml", folder / "weights.pdparams"
    changes: dict[str, Any] = {"save_dir": str(folder), "compute_threads": threads}
    for section in filter(config.get, ("TrainDataset", "EvalDataset")):
        data = Path(config[section].get("dataset_dir") or ".")
        changes[f"{section}.dataset_dir"] = str(data.absolute())  # the peer runs in another folder
    if job["task"] == "inference":
        if weights := weights_override(config):
            trainer.load_weights(weights)
        with weights_file.open("wb") as file:
            write_weights(file, Weights(model_arrays(trainer.model)))
    else:  # one long epoch, because the peer restarts its workers for each
        images = (WARM_UP + job["steps"] + 1) * batch_size
        changes["TrainDataset.repeat"] = math.ceil(images / len(trainer.dataset))
    if size is not None:
        changes["TrainReader.batch_transforms"] = _batch_transforms_at(config, size)
    config_file.write_text(dump_yaml(config.override(changes)), encoding="utf-8")
    files = {"config": str(config_file), "weights": str(weights_file)}
    return files | {"batch_size": batch_size, "threads": threads, "workers": workers}


def _require_amp(config: Config) -> None:
    """Training would go on in float32, and the table would not say so."""
    from ppdet_lite.hardware.device import Hardware

    config = config.override({"amp": True})
    if str(Hardware(Settings.parse(config), config).precision) == "float32":
        raise UserError("This machine has no mixed precision to time. Leave out --amp.")


def _batch_transforms_at(config: Config, size: int) -> list[Config]:
    steps = config.get("TrainReader", {}).get("batch_transforms") or ()
    if not any("BatchRandomResize" in step for step in steps):
        raise UserError("--size needs a TrainReader with BatchRandomResize. Leave it out.")
    change = {"BatchRandomResize.target_size": [size]}
    return [step.override(change) if "BatchRandomResize" in step else step for step in steps]


def write_scenes(folder: Path, images: int, detections_each: int = 100) -> tuple[Path, Path]:
    """Write seeded, COCO-like labels and detections. Half of the detections are near an object."""
    rng = np.random.default_rng(0)
    annotations: list[dict[str, object]] = []
    results = []
    for image in range(1, images + 1):
        (folder / f"{image}.jpg").touch()
        count = int(rng.integers(1, 14))
        boxes = _random_boxes(rng, count + detections_each)
        labels = rng.integers(1, _CLASSES + 1, len(boxes))
        targets = rng.integers(count, size=detections_each // 2)
        near = slice(count, count + len(targets))
        jitter = rng.normal(0, 0.12, (len(targets), 4)) * np.tile(boxes[targets, 2:], 2)
        boxes[near], labels[near] = (boxes[targets] + jitter).clip(1), labels[targets]
        records = [
            {"image_id": image, "category_id": label, "bbox": box}
            for box, label in zip(boxes.round(2).tolist(), labels.tolist(), strict=True)
        ]
        for record in records[:count]:
            area = record["bbox"][2] * record["bbox"][3]
            annotations.append(record | {"id": len(annotations) + 1, "area": area, "iscrowd": 0})
        results += [one | {"score": float(rng.random(dtype=np.float32))} for one in records[count:]]
    coco = {
        "info": {},
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": _WIDTH, "height": _HEIGHT}
            for n in range(1, images + 1)
        ],
        "annotations": annotations,
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, _CLASSES + 1)],
    }
    (folder / "labels.json").write_text(json.dumps(coco))
    (folder / "detections.json").write_text(json.dumps(results))
    return folder / "labels.json", folder / "detections.json"


def _random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    sizes = np.exp(rng.uniform(np.log(8), np.log(300), (count, 2)))
    return np.hstack([rng.random((count, 2)) * ([_WIDTH, _HEIGHT] - sizes), sizes])
