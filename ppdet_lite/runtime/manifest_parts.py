"""Build the parts that a manifest names: its task, its preprocessing and its NMS."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from ppdet_lite.config import Config, PixelScale, Workspace
from ppdet_lite.config.arguments import build_dataclass
from ppdet_lite.config.registry import REGISTRY, is_built_in
from ppdet_lite.config.values import Origin, freeze
from ppdet_lite.errors import ExportError
from ppdet_lite.runtime.nms import NMS, MatrixNMS, Suppression
from ppdet_lite.tasks import InstanceSegmentation, Task
from ppdet_lite.transforms import Pipeline
from ppdet_lite.transforms.geometric import refuse_offset_padding

UPSTREAM_TASKS: dict[type, dict[str, Any]] = {Task: {}, InstanceSegmentation: {"mask": True}}
"""The tasks that PaddleDetection's deployment code runs too, and its manifest keys for each."""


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


def build_pipeline(stated: Sequence[Config], pixel_scale: PixelScale | None) -> Pipeline:
    """From the transform classes that training and evaluation use."""
    workspace = Workspace(Config())
    steps, stride = [workspace.create("Decode")], 0
    for step in stated:
        name, where = step["type"], step.origin("type")
        if name == "PadStride":
            stride = step.get("stride", 0)
            continue
        blueprint = workspace.blueprint(Config({name: step.without("type")}, {name: where}))
        cls = blueprint.cls
        # A model from elsewhere must not make us build other parts, which may open files.
        if is_built_in(cls) and not cls.__module__.startswith("ppdet_lite.transforms."):
            raise ExportError(f"{where}: {name} is not a transform. Export the model again.")
        steps.append(blueprint())
    refuse_offset_padding(steps)
    padding = workspace.blueprint({"PadBatch": {"pad_to_stride": stride}})()
    return Pipeline(steps, [padding], pixel_scale=pixel_scale)


def build_nms(block: Mapping[str, Any] | None, path: Path) -> Suppression:
    where = Origin(str(path))
    keys = freeze(block or {}, where)
    kind = MatrixNMS if keys.get("name") == MatrixNMS.name else NMS
    return build_dataclass(kind, keys.without("name"), "NMS", where)
