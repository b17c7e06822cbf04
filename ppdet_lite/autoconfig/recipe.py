"""Choose the batch size, epochs, optimizer and the like for a data set and a machine."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ppdet_lite.autoconfig.augmentation import mosaic_choices
from ppdet_lite.autoconfig.flags import DATA_ORIGIN, with_schedule_for
from ppdet_lite.config import Config, thaw
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.modeling import Detector
from ppdet_lite.paddle_api import load_paddle
from ppdet_lite.transforms.configured import name_and_arguments

_SCRATCH_SAMPLES, _FINE_TUNING_SAMPLES = 12_000, 6_000  # images times epochs, on a CPU
_GPU_SAMPLES_FACTOR = 4
_CROPS_FACTOR = 5 / 3  # a CPU's small crops each hold few objects
_MIN_EPOCHS, _MAX_EPOCHS = 30, 300
_LARGE_DATASET = 5_000  # with this many images, the config's epochs are kept
_STEPS_PER_EPOCH = 32
_MIN_BATCH = 4  # batch normalisation suffers below it
_MAX_CPU_BATCH = 8  # a larger one is no faster
_PADDLEDETECTION_GPUS = 8
_EVALUATIONS = 10
_KEY_ENCODER_TURNOVERS = 20  # how often in a run MoCo's moving average forgets its past, at least


@dataclass(frozen=True)
class Machine:
    """Hardware facts that are the same on every rank and do not depend on the load."""

    ranks: int = 1
    on_gpu: bool = False

    @classmethod
    def detect(cls, config: Config) -> Machine:
        ranks = int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))
        if config.get("use_gpu") is False or not (paddle := load_paddle()).is_compiled_with_cuda():
            return cls(ranks)
        return cls(ranks, paddle.device.cuda.device_count() > 0)


@dataclass(frozen=True)
class Recipe:
    """`is_fixed` is true for the keys that the user has set. The other keys adapt to those.

    `earlier_batch` is the global batch size that the config was last trained with, if any.
    `max_batch` is the batch size that was found to fit the GPU, if any.
    """

    config: Config
    is_fixed: Callable[[str], bool]
    images: int
    machine: Machine
    earlier_batch: int | None = None
    max_batch: int | None = None

    def choices(self) -> dict[str, Any]:
        """Config values by dotted key."""
        batch = self._fixed_count("TrainReader.batch_size") or self._batch_size()
        epochs = self._fixed_count("epoch") or self._epochs()
        accumulate = _count(self.config.get("accumulate_steps")) or 1
        return {
            "TrainReader.batch_size": batch,
            "epoch": epochs,
            "snapshot_epoch": math.ceil(epochs / _EVALUATIONS),
            **self._training(epochs, images_per_step=batch * self.machine.ranks * accumulate),
        }

    def _training(self, epochs: int, images_per_step: int) -> dict[str, Any]:
        steps = epochs * max(self.images // images_per_step, 1)
        warmup = min(max(steps // 25, min(100, steps // 5), 1), 1000)
        return {
            "LearningRate.schedulers": [
                self._decay(),
                {"name": "LinearWarmup", "steps": warmup, "start_factor": 0.1},
            ],
            **self._optimization(images_per_step),
            **self._stretched_phases(epochs),
            **dict(self._assigner_switches()),
            **dict(self._component_choices()),
            **(mosaic_choices(self.config, self.is_fixed) if self.images < _LARGE_DATASET else {}),
        }

    @property
    def from_scratch(self) -> bool:
        return not self.config.get("pretrain_weights")

    def _fixed_count(self, key: str) -> int | None:
        return _count(self.config.value_at(key)) if self.is_fixed(key) else None

    @property
    def _config_batch(self) -> int:
        return _count(self.config.value_at("TrainReader.batch_size")) or 1

    def _batch_size(self) -> int:
        per_rank = self.images // self.machine.ranks
        limits = [self._config_batch, self._batch_for(per_rank), max(per_rank, 1)]
        return min(*limits, self.max_batch or self._config_batch)

    def _batch_for(self, images: int) -> int:
        """A power of two that leaves enough steps in an epoch."""
        batch = 2 ** int(math.log2(max(images / _STEPS_PER_EPOCH, _MIN_BATCH)))
        return batch if self.machine.on_gpu else min(batch, _MAX_CPU_BATCH)

    def _epochs(self) -> int:
        """A small data set gets a set number of samples. Above 100, epochs are rounded to tens."""
        configured = _count(self.config.get("epoch")) or _MIN_EPOCHS
        if self.images >= _LARGE_DATASET:
            return configured
        samples = _SCRATCH_SAMPLES if self.from_scratch else _FINE_TUNING_SAMPLES
        if self.machine.on_gpu:
            samples *= _GPU_SAMPLES_FACTOR
        elif self.config.get("crop_size"):
            samples = round(samples * _CROPS_FACTOR)
        epochs = samples / self.images
        rounded = int(round(epochs, -1)) if epochs > 100 else round(epochs)
        least = _MIN_EPOCHS if self.from_scratch else min(configured, _MIN_EPOCHS)
        return min(max(rounded, least), _MAX_EPOCHS)

    def _decay(self) -> dict[str, Any]:
        """A cosine decay. One with a flat start is kept, since that is part of DEIM's method."""
        schedulers = self.config.value_at("LearningRate.schedulers") or ()
        for name, arguments in map(name_and_arguments, schedulers):
            if arguments.get("flat_epochs"):
                return {"name": name, **thaw(arguments)}
        return {"name": "CosineDecay", "max_epochs": "100%"}

    def _optimization(self, images_per_step: int) -> dict[str, Any]:
        """The learning rate scales with the batch size for Momentum, and its root for Adam."""
        kind = self.config.value_at("OptimizerBuilder.optimizer.type") or "Momentum"
        keeps_optimizer = any(
            self.is_fixed(f"OptimizerBuilder.optimizer.{key}") for key in ("type", "momentum")
        )
        if self.from_scratch and kind == "Momentum" and not keeps_optimizer:
            return self._adamw(images_per_step)
        reference = _count(self.config.value_at("LearningRate.reference_batch_size"))
        is_adam, lr = str(kind).startswith("Adam"), self.config.value_at("LearningRate.base_lr")
        if self.earlier_batch and isinstance(lr, int | float):
            # Start from the scaled learning rate, so that training again does not scale it twice.
            used = lr * self.earlier_batch / (reference or self.earlier_batch)
            growth = (images_per_step / self.earlier_batch) ** (0.5 if is_adam else 1)
            return {
                "LearningRate.base_lr": used * growth,
                "LearningRate.reference_batch_size": None,
            }
        reference = reference or self._config_batch * _PADDLEDETECTION_GPUS
        if is_adam:
            reference = round(math.sqrt(reference * images_per_step))
        return {"LearningRate.reference_batch_size": reference}

    def _adamw(self, images_per_step: int) -> dict[str, Any]:
        """In a few thousand steps, AdamW gets much further than Momentum."""
        detector = REGISTRY.get(str(self.config.get("architecture")))
        lr = getattr(detector, "scratch_learning_rate", Detector.scratch_learning_rate)
        lr *= math.sqrt(min(images_per_step, 16) / 4)
        configured = self.config.value_at("OptimizerBuilder.optimizer") or {}
        optimizer: dict[str, Any] = {
            key: None for key in ("momentum", "use_nesterov") if key in configured
        }
        optimizer |= {"type": "AdamW", "weight_decay": 0.05}
        choices = {
            "LearningRate.base_lr": float(f"{lr:.2g}"),
            "LearningRate.reference_batch_size": None,
            "OptimizerBuilder.regularizer": False,
            **{f"OptimizerBuilder.optimizer.{key}": value for key, value in optimizer.items()},
        }
        clips = (
            self.config.value_at(f"OptimizerBuilder.clip_grad_by_{by}") for by in ("norm", "value")
        )
        return choices if any(clips) else choices | {"OptimizerBuilder.clip_grad_by_norm": 10}

    def _stretched_phases(self, epochs: int) -> dict[str, Any]:
        """A phase that is stated in epochs, such as YOLOX's mosaic, keeps its share of the run."""
        stretched = with_schedule_for(self.config, epochs, DATA_ORIGIN)
        return {
            key: thaw(value)
            for key, value, _ in stretched.leaves()
            if value != self.config.value_at(key) and not key.startswith("LearningRate.")
        }

    def _assigner_switches(self) -> Iterator[tuple[str, str]]:
        """Switch early from the static assigner to the dynamic one, which trains better."""
        for key, value, _ in self.config.leaves():
            if key.endswith(".static_assigner_epoch") and (_count(value) or isinstance(value, str)):
                yield key, "12%" if self.from_scratch else "30%"

    def _component_choices(self) -> Iterator[tuple[str, Any]]:
        """A class may state `recommended` arguments, where its defaults are PaddleDetection's."""
        for name in self.config:
            for key, value in getattr(REGISTRY.get(name), "recommended", {}).items():
                yield f"{name}.{key}", value


class ImageRecipe(Recipe):
    """For classification and MoCo. It keeps the config's epochs, optimizer and schedule."""

    def _batch_for(self, images: int) -> int:
        return max(images // 8, 8)

    def _epochs(self) -> int:
        return _count(self.config.get("epoch")) or 1

    def _training(self, epochs: int, images_per_step: int) -> dict[str, Any]:
        is_adam = str(self.config.value_at("OptimizerBuilder.optimizer.type")).startswith("Adam")
        choices = self._optimization(images_per_step) if is_adam else {}
        if self.config.get("objective") == "MoCo":
            choices |= self._moco(steps=epochs * self.images / images_per_step)
        return choices

    def _moco(self, steps: float) -> dict[str, Any]:
        """A queue that is longer than the data would hold each image as its own negative."""
        queue = _count(self.config.value_at("MoCo.queue_size")) or 65536
        stated = self.config.value_at("MoCo.momentum")
        momentum = stated if isinstance(stated, int | float) and stated > 0 else 0.999
        fastest = max(round(1 - _KEY_ENCODER_TURNOVERS / steps, 4), 0.9)
        return {
            "MoCo.queue_size": min(queue, max(self.images // 2, 1)),
            "MoCo.momentum": min(momentum, fastest),
        }


def _count(value: Any) -> int | None:
    """A positive integer, or None for any other value, which the config's checks refuse later."""
    return int(value) if isinstance(value, int | float) and 1 <= value < math.inf else None
