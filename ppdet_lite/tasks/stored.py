"""A task's stored forms: its keys in an export's manifest, and its result files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.errors import ExportError
from ppdet_lite.metrics.records import Record, read_results
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.outputs import Opener
from ppdet_lite.structures import MASKS, Detections
from ppdet_lite.tasks.segmentation import InstanceSegmentation
from ppdet_lite.tasks.task import Task

UPSTREAM_TASKS: dict[type, dict[str, Any]] = {Task: {}, InstanceSegmentation: {"mask": True}}
"""The tasks that PaddleDetection's deployment code runs too, and its manifest keys for each."""


def manifest_keys(task: Task) -> dict[str, Any]:
    """Any other task is stated by its registered name."""
    cls = type(task)
    if cls not in UPSTREAM_TASKS and cls.__name__ not in REGISTRY:
        raise ExportError(
            f"The task {cls.__name__} is not registered, so an export cannot name it. Mark its "
            "class with @register."
        )
    return UPSTREAM_TASKS.get(cls, {"task": cls.__name__})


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


def stale_files(task: Task, folder: Path) -> list[Path]:
    """Result files of other tasks, which `task_and_results` would take for this task's."""
    names = InstanceSegmentation().record_keys().keys() - task.record_keys()
    return [folder / name for name in names]


@contextmanager
def record_writer(
    paths: Mapping[str, Path], open_file: Opener, log: Callable[..., None]
) -> Iterator[Callable[[Mapping[str, list[Record]]], None]]:
    """Give a function that appends one image's `Task.records` to each file's JSON list."""
    counts = dict.fromkeys(paths, 0)

    def write(records_by_file: Mapping[str, list[Record]]) -> None:
        for name, file in files.items():
            if records := records_by_file[name]:
                file.write(b", " * (counts[name] > 0) + json.dumps(records)[1:-1].encode())
                counts[name] += len(records)

    with ExitStack() as stack:
        files = {name: stack.enter_context(open_file(path)) for name, path in paths.items()}
        for file in files.values():
            file.write(b"[")
        yield write
        for file in files.values():
            file.write(b"]")
    for name, path in paths.items():
        log("Saved %d detections: %s", counts[name], path)
