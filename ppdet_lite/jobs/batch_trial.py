"""Find a batch size that fits the GPU, by trying steps on a copy of the model."""

from __future__ import annotations

import copy
import gc
import logging
from dataclasses import dataclass, replace

import paddle
from paddle import Tensor

from ppdet_lite.config import Workspace
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.engine import Trainer
from ppdet_lite.engine.step import RankStatus, TrainStep
from ppdet_lite.hardware.device import Hardware, seeded
from ppdet_lite.hardware.memory import OutOfMemoryError, is_out_of_memory
from ppdet_lite.hardware.precision import FLOAT32, Precision
from ppdet_lite.hardware.strategy import Strategy
from ppdet_lite.loader.device import to_device
from ppdet_lite.loader.hardest_image import hardest_image
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.objectives.base import trained_parameters
from ppdet_lite.objectives.distillation import build_objective
from ppdet_lite.paddle_api import is_paddle_2
from ppdet_lite.transforms import HostBatch

logger = logging.getLogger(__name__)

_HEADROOM = 0.1  # of the GPU's memory: for fragmentation, the EMA, NCCL and the next batch


def largest_batch_size(trainer: Trainer) -> int:
    """TrainReader's batch size, halved until a step fits in memory. Load the weights first.

    A resumed run was tried when it began, so it gives the batch size that it had.
    """
    if trainer.resume_point:
        before = trainer.resume_point.checkpoint.weights.config or trainer.cfg
        return before.value_at("TrainReader.batch_size") or trainer.cfg["TrainReader"].batch_size
    model, hardware = trainer.model, trainer.hardware
    with hardware.in_use(), hardware.strategy.report_first_failure():
        trainer.frozen.unfreeze_unloaded()
        trial = _Trial(trainer.workspace, trainer.settings, hardware, model, trainer.dataset)
        return trial.largest_batch_size()


@dataclass(frozen=True)
class _Trial:
    """It changes neither the model nor any random generator."""

    workspace: Workspace
    settings: Settings
    hardware: Hardware
    model: Detector
    dataset: Dataset

    def largest_batch_size(self) -> int:
        """The reader's batch size, halved until it fits on every rank."""
        reader = self.workspace.create("TrainReader")
        size = reader.batch_size
        try:
            with seeded(0):
                image = hardest_image(self.dataset, reader.pipeline, self._epochs)
                while size > 1 and not self._fits(image, size):
                    size //= 2
        except Exception as error:  # if it is a fault of the config or the data, training says so
            logger.warning("The trial step failed, so the batch may not fit the GPU: %s", error)
        return min(self.hardware.strategy.gather(size))

    @property
    def _epochs(self) -> int:
        return self.settings.train.epoch or 1

    def _fits(self, image: HostBatch, size: int) -> bool:
        try:
            self._try_steps(image.select([0] * size, image.image_shape[2:]))
            fits = True
        except Exception as error:
            if not (isinstance(error, OutOfMemoryError) or is_out_of_memory(error)):
                raise
            fits = False
        gc.collect()
        if self.hardware.on_gpu:
            paddle.device.cuda.empty_cache()
            if not is_paddle_2():  # or the log would show the trial's peak as that of training
                paddle.device.cuda.reset_max_memory_allocated(self.hardware.device)
        return fits

    def _try_steps(self, host: HostBatch) -> None:
        """Each rank runs alone, since one that ran out of memory would leave the others waiting."""
        headroom = self._reserve_headroom()
        objective = build_objective(self.workspace, _copy_of(self.model), self.dataset.classes)
        objective.train()
        build_optimizer = self.workspace.create("OptimizerBuilder")
        optimizer = build_optimizer(0.0, objective, trained_parameters(objective))
        # With master gradients, Paddle would keep the copy's parameters for good.
        amp = replace(self.hardware.precision.settings, master_grad=False)
        precision = Precision(amp, self.hardware.on_gpu)
        precision.decorate(objective, optimizer)
        optimizer.state_dict()  # allocates the state
        loss_weights = self.settings.train.loss_weights
        for one in [precision, FLOAT32] if precision.falls_back_on_float32 else [precision]:
            step = TrainStep(objective, optimizer, one, Strategy(), loss_weights)
            for epoch in 0, self._epochs - 1:  # they may use different assigners
                step.compute([to_device(host)._replace(epoch=epoch)], RankStatus)
                one.update(overflowed=False)
        del headroom

    def _reserve_headroom(self) -> Tensor | None:
        if not self.hardware.on_gpu:
            return None
        total = paddle.device.cuda.get_device_properties(self.hardware.device).total_memory
        return paddle.empty([int(_HEADROOM * total) // 4], "float32")


def _copy_of(model: Detector) -> Detector:
    copied = copy.deepcopy(model)
    for ours, theirs in zip(copied.parameters(), model.parameters(), strict=True):
        ours.stop_gradient = theirs.stop_gradient
    return copied
