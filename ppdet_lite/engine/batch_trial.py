"""Find a batch size that fits the GPU, by trying steps on a copy of the model."""

from __future__ import annotations

import copy
import gc
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import paddle
from paddle import Tensor

from ppdet_lite.config import Workspace
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.engine.device import Hardware, seeded
from ppdet_lite.engine.objective import trained_parameters
from ppdet_lite.engine.objectives.distillation import build_objective
from ppdet_lite.engine.precision import FLOAT32, Precision
from ppdet_lite.engine.step import OutOfMemoryError, RankStatus, TrainStep, is_out_of_memory
from ppdet_lite.engine.strategy import Strategy
from ppdet_lite.loader.device import to_device
from ppdet_lite.loader.sampler import BatchIndex, TrainingSampler
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.paddle_api import is_paddle_2
from ppdet_lite.transforms import HostBatch, Pipeline

logger = logging.getLogger(__name__)

_DRAWS = 48  # of the augmentation. They miss the largest of ten sizes once in 150 runs.
_HEADROOM = 0.1  # of the GPU's memory: for fragmentation, the EMA, NCCL and the next batch


@dataclass(frozen=True)
class BatchTrial:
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


@dataclass(frozen=True)
class _ChosenImages(TrainingSampler):
    indices: tuple[int, ...]

    def sample_index(self, epoch: int, position: int) -> int:
        return self.indices[position % len(self.indices)]


def hardest_image(dataset: Dataset, pipeline: Pipeline, epochs: int) -> HostBatch:
    """The most crowded image after augmentation, padded to the largest height and width."""
    sampler = _ChosenImages(_DRAWS, 1, 0, 0, 1, 1, False, True, tuple(_extreme_images(dataset)))
    source = BatchSource(dataset, pipeline, sampler)
    draws = (source.load(BatchIndex(n * epochs // _DRAWS, n)) for n in range(_DRAWS))
    crowded = next(draws)
    size = np.array(crowded.image_shape[2:])
    for draw in draws:
        crowded = max(crowded, draw, key=lambda one: one.counts)
        size = np.maximum(size, draw.image_shape[2:])
    rows, columns = size - crowded.image_shape[2:]
    return replace(
        crowded,
        pixels=np.pad(crowded.pixels, ((0, 0), (0, rows), (0, columns), (0, 0))),
        padded_sizes=(tuple(size.tolist()),),
    )


def _extreme_images(dataset: Dataset) -> Iterator[int]:
    """The indices of the most crowded, the tallest, the widest and the largest image."""
    rows = [(len(sample.objects), *(sample.size or (1, 1))) for sample in dataset]
    objects, height, width = np.array(rows, np.float64).T
    for measure in objects, height / width, width / height, height * width:
        yield int(measure.argmax())
