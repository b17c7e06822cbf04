"""How an export's manifest and a folder of result files state their task."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.errors import ExportError
from ppdet_lite.metrics import LabelledImages
from ppdet_lite.metrics.records import read_results
from ppdet_lite.structures import MASKS, Detections
from ppdet_lite.tasks.segmentation import InstanceSegmentation
from ppdet_lite.tasks.task import Task

RESULT_FILES = tuple(InstanceSegmentation().record_keys())
"""What `task_and_results` reads. A run that does not write one deletes the last run's."""

_UPSTREAM_KEYS: dict[type, dict[str, Any]] = {Task: {}, InstanceSegmentation: {"mask": True}}


def manifest_keys(task: Task) -> dict[str, Any]:
    """Boxes and masks are stated as PaddleDetection states them, and other tasks by name."""
    return _UPSTREAM_KEYS.get(type(task), {"task": type(task).__name__})


def task_of_manifest(keys: Mapping[str, Any], path: Path) -> Task:
    if "task" not in keys:
        return InstanceSegmentation() if keys.get("mask") else Task()
    cls = REGISTRY.get(str(keys["task"]))
    if cls is None or not issubclass(cls, Task):
        raise ExportError(
            f"{path} names the task '{keys['task']}', which is not registered. Mark its class "
            "with @register and pass its file with --import, or upgrade ppdet_lite."
        )
    return cls()


def task_and_results(folder: Path, dataset: LabelledImages) -> tuple[Task, list[Detections]]:
    """The detections in a folder's result files, and the task that scores them."""
    found = read_results(folder, dataset)
    has_masks = any(MASKS in one.extra for one in found)
    return InstanceSegmentation() if has_masks else Task(), found
