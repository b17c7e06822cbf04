"""A task's stored forms: its keys in an export's manifest, and its result files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from ppdet_lite.config.arguments import build_dataclass
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.values import Origin, freeze
from ppdet_lite.datasets.skeletons import skeleton_of
from ppdet_lite.errors import ExportError
from ppdet_lite.metrics.records import KEYPOINTS_FILE, Record, read_detections, read_results
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.outputs import Opener
from ppdet_lite.structures import Detections
from ppdet_lite.tasks.classification import CLASSES_FILE, Classification
from ppdet_lite.tasks.pose import PoseEstimation
from ppdet_lite.tasks.rotated import RotatedDetection
from ppdet_lite.tasks.segmentation import InstanceSegmentation
from ppdet_lite.tasks.task import Task

UPSTREAM_TASKS: dict[type, dict[str, Any]] = {Task: {}, InstanceSegmentation: {"mask": True}}
"""The tasks that PaddleDetection's deployment code runs too, and its manifest keys for each."""
STORED_TASKS: tuple[type[Task], ...] = (
    InstanceSegmentation,
    RotatedDetection,
    PoseEstimation,
    Task,
)
"""Result files are scored by the first of these tasks whose columns they have."""


def manifest_keys(task: Task) -> dict[str, Any]:
    """Any other task is stated by its registered name, and a dataclass also by its fields."""
    cls = type(task)
    if cls not in UPSTREAM_TASKS and cls.__name__ not in REGISTRY:
        raise ExportError(
            f"The task {cls.__name__} is not registered, so an export cannot name it. Mark its "
            "class with @register."
        )
    arguments: dict[str, Any] = {"task_arguments": asdict(task)} if is_dataclass(task) else {}
    return UPSTREAM_TASKS.get(cls, {"task": cls.__name__, **arguments})


def task_of_manifest(keys: Mapping[str, Any], path: Path) -> Task:
    if "task" not in keys:
        return InstanceSegmentation() if keys.get("mask") else Task()
    cls = REGISTRY.get(str(keys["task"]))
    if cls is None or not issubclass(cls, Task):
        raise ExportError(
            f"{path} names the task '{keys['task']}', which is not registered. Mark its class "
            "with @register and pass its file with --import, or upgrade ppdet_lite."
        )
    if not is_dataclass(cls):
        return cls()
    where, arguments = Origin(str(path)), keys.get("task_arguments", {})
    if not isinstance(arguments, Mapping):
        raise ExportError(f"{path}: task_arguments must be a mapping. Export the model again.")
    return build_dataclass(cls, freeze(arguments, where), "task_arguments", where)


def task_and_results(folder: Path, dataset: LabelledImages) -> tuple[Task, list[Detections]]:
    """The detections in a folder's result files, and the task that scores them."""
    if getattr(dataset, "format", None) == "classification":
        return Classification(), read_detections(folder / CLASSES_FILE, dataset, has_boxes=False)
    tasks = [cls() for cls in STORED_TASKS]
    if (folder / KEYPOINTS_FILE).exists() and (skeleton := skeleton_of(dataset)):
        tasks = [PoseEstimation(skeleton) if type(one) is PoseEstimation else one for one in tasks]
    columns = {name: column for task in tasks for name, column in task.columns.items()}
    found = read_results([folder / name for name in _result_files()], dataset, columns)
    present = {name for one in found for name in one.extra}
    return next(task for task in tasks if task.columns.keys() <= present), found


def stale_files(task: Task, folder: Path) -> list[Path]:
    """Result files of other tasks, which `task_and_results` would take for this task's."""
    names = _result_files() if task.has_boxes else []
    return [folder / name for name in names if name not in task.record_keys()]


def _result_files() -> list[str]:
    """Those of all the stored tasks, with the boxes' first."""
    return list(dict.fromkeys(name for cls in STORED_TASKS[::-1] for name in cls().record_keys()))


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
