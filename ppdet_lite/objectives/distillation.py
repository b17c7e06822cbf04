"""Distillation: a student learns from the labels and from a trained teacher."""

from __future__ import annotations

import logging
from typing import Any

import paddle

from ppdet_lite.batches import Batch, Images, Losses, Targets
from ppdet_lite.checkpoint.format_1 import recover_history
from ppdet_lite.config import Config, Workspace
from ppdet_lite.errors import CheckpointError, ConfigError
from ppdet_lite.history import History
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.distillation.method import Imitation, Pair
from ppdet_lite.modeling.distillation.slim import slim_method
from ppdet_lite.modeling.fusion import fuse
from ppdet_lite.modeling.inference import inference_context
from ppdet_lite.objectives.base import Objective, configured_objective
from ppdet_lite.objectives.slim import TEACHER_KEYS, load_slim_config
from ppdet_lite.objectives.teacher import Teacher, read_teacher
from ppdet_lite.structures import Classes
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.resizing import as_size

logger = logging.getLogger(__name__)

_EXAMPLE_SIZE = (320, 320)
_RECIPE_KEYS = ("epoch", "LearningRate", "OptimizerBuilder", "TrainDataset", "TrainReader")


def build_objective(workspace: Workspace, model: Detector, classes: Classes) -> Objective:
    """Distillation if the config names a teacher, or else its `objective`."""
    config = workspace.config
    if not (key := next(filter(config.get, TEACHER_KEYS), None)):
        return configured_objective(workspace, model)
    if config.get("objective"):
        message = f"{key} and objective both choose the loss. Leave one out."
        raise ConfigError(message, where=config.origin(key))
    return Distillation(model, config, classes)


def with_teachers_images(history: History, config: Config) -> History:
    """A teacher passes on what it learnt from its training images, so they count as trained on."""
    if not any(map(config.get, TEACHER_KEYS)):
        return history
    _, weights = read_teacher(config, _slim_config(config))
    teachers = recover_history(weights, config.value_at("EvalDataset.dataset_dir"))
    return history.with_images(teachers.hashes()) if teachers.image_hashes else history


class Distillation(Objective):
    """The method's adapters are trained and checkpointed. Of the teacher only a checksum is."""

    def __init__(self, model: Detector, config: Config, classes: Classes) -> None:
        super().__init__(model)
        _require_outputs(model, "student")
        slim = _slim_config(config)
        if other := [key for key in _RECIPE_KEYS if slim and slim.get(key) != config.get(key)]:
            keys = ", ".join(other)
            logger.warning("The student's config decides %s, not %s.", keys, config["slim_config"])
        self.add_teacher("teacher", Teacher(config, slim, classes))
        _require_outputs(self.teacher.model, "teacher")
        fuse(self.teacher)
        with inference_context(model):
            example = self._run(_blank_batch(as_size(config.get("eval_size") or _EXAMPLE_SIZE)))
        self.method = slim_method(Workspace(slim), example) if slim else Imitation(example)

    def forward(self, batch: Batch) -> Losses:
        return self.method(self._run(batch), batch)

    def extra_state(self) -> dict[str, Any]:
        return {"teacher": self.teacher.checksum}

    def load_extra_state(self, state: dict[str, Any]) -> None:
        if state["teacher"] != self.teacher.checksum:
            raise CheckpointError(
                f"{self.teacher.source} is not the teacher that the run was started with. Give "
                "--teacher those weights, or start a new run."
            )

    def _run(self, batch: Batch) -> Pair:
        wanted = self.teacher(batch)  # first, so that its memory is free for the student
        return Pair(self.model, self.model.compute_outputs(batch), wanted)


def _slim_config(student: Config) -> Config | None:
    """As in PaddleDetection, the file's keys are merged over the student's."""
    if not (path := student.get("slim_config")):
        return None
    return student.without("class_names", "pretrain_weights").merged(load_slim_config(path))


def _require_outputs(model: Detector, role: str) -> None:
    if not model.task.has_boxes or type(model).compute_outputs is Detector.compute_outputs:
        raise ConfigError(
            f"Distillation is for detectors with `compute_outputs`, and the {role} is a "
            f"{type(model).__name__}. Use another {role}."
        )


def _blank_batch(size: Size) -> Batch:
    ones, zeros = paddle.ones([1, 2]), paddle.zeros([1, 1])
    images = Images(paddle.zeros([1, 3, *size]), ones * paddle.to_tensor(size, "float32"), ones)
    labels, valid = zeros.astype("int64"), zeros.astype("bool")
    return Batch(images, Targets(paddle.zeros([1, 1, 4]), labels, valid, valid, zeros, (0,)))
