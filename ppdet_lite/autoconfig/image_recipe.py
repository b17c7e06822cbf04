"""The recipe for classification and MoCo. It keeps the config's optimizer and schedule."""

from __future__ import annotations

import math
from typing import Any

from ppdet_lite.autoconfig.recipe import EVALUATIONS, Recipe

_MIN_STEPS_PER_EPOCH = 8
_KEY_ENCODER_TURNOVERS = 20  # how often in a run MoCo's moving average forgets its past, at least


class ImageRecipe(Recipe):
    def choices(self) -> dict[str, Any]:
        per_rank = self.images // self.machine.ranks
        batch = self._fixed_count("TrainReader.batch_size") or min(
            self._config_batch,
            self.max_batch or self._config_batch,
            max(per_rank // _MIN_STEPS_PER_EPOCH, 8),
            max(per_rank, 1),
        )
        epochs = _number(self.config.get("epoch"), 1)
        accumulate = _number(self.config.get("accumulate_steps"), 1)
        images_per_step = int(batch * self.machine.ranks * accumulate)
        choices: dict[str, Any] = {"TrainReader.batch_size": batch}
        choices["snapshot_epoch"] = math.ceil(epochs / EVALUATIONS)
        if str(self.config.value_at("OptimizerBuilder.optimizer.type")).startswith("Adam"):
            choices |= self._optimization(images_per_step)
        if self.config.get("objective") == "MoCo":
            choices |= self._moco(steps=epochs * self.images / images_per_step)
        return choices

    def _moco(self, steps: float) -> dict[str, Any]:
        """A queue that is longer than the data would hold each image as its own negative."""
        queue = _number(self.config.value_at("MoCo.queue_size"), 65536)
        momentum = _number(self.config.value_at("MoCo.momentum"), 0.999)
        fastest = max(round(1 - _KEY_ENCODER_TURNOVERS / steps, 4), 0.9)
        return {
            "MoCo.queue_size": min(queue, max(self.images // 2, 1)),
            "MoCo.momentum": min(momentum, fastest),
        }


def _number(value: Any, default: float) -> float:
    """The config's checks refuse any other value later."""
    return value if isinstance(value, int | float) and 0 < value < math.inf else default
