"""A training recipe for so many images on this machine."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ppdet_lite.config import Config
from ppdet_lite.config.origins import value_at
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.values import leaves
from ppdet_lite.paddle_api import load_paddle

# How many images a run on a CPU shows the model: from scratch, and when fine-tuning.
_SHOWINGS = {True: 12_000, False: 6_000}
_GPU_SHOWINGS_FACTOR = 4
_EPOCHS = (30, 300)
_LARGE = 5_000  # from so many images on, the config's epochs are right
_STEPS_PER_EPOCH = 32
_LEAST_BATCH = 4  # below it, batch normalisation suffers
_MOST_CPU_BATCH = 8  # a larger one is no faster there
_CONFIGS_GPU_BYTES = 14 << 30  # configs' batches fit a 16 GB card
_PADDLEDETECTION_CARDS = 8
_EVALUATIONS = 10


@dataclass(frozen=True)
class Machine:
    """Only what is the same on every rank, and does not depend on how busy the machine is."""

    ranks: int = 1
    on_gpu: bool = False
    gpu_bytes: int | None = None  # of the smallest card; unknown across several machines

    @classmethod
    def detect(cls, config: Config) -> Machine:
        ranks = int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))
        if config.get("use_gpu") is False or not (paddle := load_paddle()).is_compiled_with_cuda():
            return cls(ranks)
        cuda = paddle.device.cuda
        sizes = [cuda.get_device_properties(n).total_memory for n in range(cuda.device_count())]
        is_one_machine = int(os.environ.get("PADDLE_LOCAL_SIZE", "1")) == ranks
        return cls(ranks, bool(sizes), min(sizes) if sizes and is_one_machine else None)


@dataclass(frozen=True)
class Recipe:
    """`is_fixed` tells the keys that the user has set, around which the rest is fitted.

    `earlier_batch` is the global batch size that the config was last trained with, if it was.
    """

    config: Config
    is_fixed: Callable[[str], bool]
    images: int
    machine: Machine
    earlier_batch: int | None = None

    def choices(self) -> dict[str, Any]:
        """Values by their dotted keys."""
        batch = self._fixed_count("TrainReader.batch_size") or self._batch_size()
        epochs = self._fixed_count("epoch") or self._epochs()
        accumulate = _count(self.config.get("accumulate_steps")) or 1
        images_per_step = batch * self.machine.ranks * accumulate
        steps = epochs * max(self.images // images_per_step, 1)
        warmup = min(max(steps // 25, min(100, steps // 5), 1), 1000)
        return {
            "TrainReader.batch_size": batch,
            "epoch": epochs,
            "snapshot_epoch": math.ceil(epochs / _EVALUATIONS),
            "LearningRate.schedulers": [
                {"name": "CosineDecay", "max_epochs": "100%"},
                {"name": "LinearWarmup", "steps": warmup, "start_factor": 0.1},
            ],
            **self._optimization(images_per_step),
            **dict(self._assigner_switches()),
        }

    @property
    def from_scratch(self) -> bool:
        return not self.config.get("pretrain_weights")

    def _fixed_count(self, key: str) -> int | None:
        return _count(value_at(self.config, key)) if self.is_fixed(key) else None

    @property
    def _stated_batch(self) -> int:
        return _count(value_at(self.config, "TrainReader.batch_size")) or 1

    def _batch_size(self) -> int:
        most = self._stated_batch
        if not self.machine.on_gpu:
            most = min(most, _MOST_CPU_BATCH)
        elif self.machine.gpu_bytes:
            most = min(most, most * self.machine.gpu_bytes // _CONFIGS_GPU_BYTES)
        share = self.images // self.machine.ranks
        for_data = 2 ** int(math.log2(max(share / _STEPS_PER_EPOCH, _LEAST_BATCH)))
        return max(min(most, for_data, share), 1)

    def _epochs(self) -> int:
        stated = _count(self.config.get("epoch")) or _EPOCHS[0]
        if self.images >= _LARGE:
            return stated
        showings = _SHOWINGS[self.from_scratch] * (
            _GPU_SHOWINGS_FACTOR if self.machine.on_gpu else 1
        )
        least = _EPOCHS[0] if self.from_scratch else min(stated, _EPOCHS[0])
        return min(max(round(showings / self.images), least), _EPOCHS[1])

    def _optimization(self, images_per_step: int) -> dict[str, Any]:
        """Momentum's rate follows the batch, and Adam's its square root."""
        kind = value_at(self.config, "OptimizerBuilder.optimizer.type") or "Momentum"
        keeps_optimizer = any(
            self.is_fixed(f"OptimizerBuilder.optimizer.{key}") for key in ("type", "momentum")
        )
        if self.from_scratch and kind == "Momentum" and not keeps_optimizer:
            return self._adamw(images_per_step)
        reference = _count(value_at(self.config, "LearningRate.reference_batch_size"))
        is_adam, rate = str(kind).startswith("Adam"), value_at(self.config, "LearningRate.base_lr")
        if self.earlier_batch and isinstance(rate, int | float):
            # From the rate that was used, so that a further round does not scale it again.
            used = rate * self.earlier_batch / (reference or self.earlier_batch)
            growth = (images_per_step / self.earlier_batch) ** (0.5 if is_adam else 1)
            return {
                "LearningRate.base_lr": used * growth,
                "LearningRate.reference_batch_size": None,
            }
        reference = reference or self._stated_batch * _PADDLEDETECTION_CARDS
        if is_adam:
            reference = round(math.sqrt(reference * images_per_step))
        return {"LearningRate.reference_batch_size": reference}

    def _adamw(self, images_per_step: int) -> dict[str, Any]:
        """In a few thousand steps it learns far more than Momentum does."""
        from ppdet_lite.modeling import Detector  # loads Paddle and registers the detectors

        detector = REGISTRY.get(str(self.config.get("architecture")))
        rate = getattr(detector, "scratch_learning_rate", Detector.scratch_learning_rate)
        rate *= math.sqrt(min(images_per_step, 16) / 4)
        stated = value_at(self.config, "OptimizerBuilder.optimizer") or {}
        optimizer: dict[str, Any] = {
            key: None for key in ("momentum", "use_nesterov") if key in stated
        }
        optimizer |= {"type": "AdamW", "weight_decay": 0.05}
        choices = {
            "LearningRate.base_lr": float(f"{rate:.2g}"),
            "LearningRate.reference_batch_size": None,
            "OptimizerBuilder.regularizer": False,
            **{f"OptimizerBuilder.optimizer.{key}": value for key, value in optimizer.items()},
        }
        clips = (
            value_at(self.config, f"OptimizerBuilder.clip_grad_by_{by}") for by in ("norm", "value")
        )
        return choices if any(clips) else choices | {"OptimizerBuilder.clip_grad_by_norm": 10}

    def _assigner_switches(self) -> Iterator[tuple[str, str]]:
        """The assigner that follows the model's predictions learns more, so it takes over early."""
        for key, value, _ in leaves(self.config):
            if key.endswith(".static_assigner_epoch") and (_count(value) or isinstance(value, str)):
                yield key, "12%" if self.from_scratch else "30%"


def _count(value: Any) -> int | None:
    """None for anything else, which is left for the config's checks to refuse."""
    return int(value) if isinstance(value, int | float) and 1 <= value < math.inf else None
