"""Write and read a task's result files, such as bbox.json."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ppdet_lite.datasets.skeletons import skeleton_of
from ppdet_lite.metrics.records import KEYPOINTS_FILE, Record, read_detections, read_results
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.outputs import Opener
from ppdet_lite.structures import Detections
from ppdet_lite.tasks.classification import CLASSES_FILE, Classification
from ppdet_lite.tasks.pose import PoseEstimation
from ppdet_lite.tasks.rotated import RotatedDetection
from ppdet_lite.tasks.segmentation import InstanceSegmentation
from ppdet_lite.tasks.task import Task

STORED_TASKS: tuple[type[Task], ...] = (
    InstanceSegmentation,
    RotatedDetection,
    PoseEstimation,
    Task,
)
"""Result files are scored by the first of these tasks whose columns they have."""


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
