"""Stop training after too many non-finite steps or unreadable images."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from ppdet_lite.batches import Batch
from ppdet_lite.config.settings import TrainSettings
from ppdet_lite.engine.state import State
from ppdet_lite.engine.step import StepResult
from ppdet_lite.errors import DataError, TrainingError
from ppdet_lite.hardware.strategy import Strategy

logger = logging.getLogger(__name__)


@dataclass
class Guards:
    """Branches only on the step's result, which all ranks share, so they all stop together."""

    settings: TrainSettings
    dataset_size: int
    strategy: Strategy
    _bad_images: set[str] = field(default_factory=set, init=False)

    def check(self, state: State, result: StepResult) -> None:
        if result.status.bad_images:
            self._check_bad_images(state.batches)
        if result.is_faulty:
            self._check_skipped_step(state, result)

    def _check_bad_images(self, batches: Sequence[Batch]) -> None:
        by_rank = self.strategy.gather([reason for batch in batches for reason in batch.skipped])
        new = sorted(set().union(*by_rank) - self._bad_images)
        for reason in new:
            logger.warning("Skipping an image: %s", reason)
        self._bad_images.update(new)
        fraction = self.settings.max_bad_image_share
        allowed = max(1, int(fraction * self.dataset_size)) if fraction else 0
        if len(self._bad_images) > allowed:
            raise DataError(
                f"{len(self._bad_images)} of {self.dataset_size} training images cannot be read, "
                f"more than max_bad_image_share ({fraction:g}) allows. The last: {new[-1]} "
                "Fix or remove them, then resume with -r auto."
            )

    def _check_skipped_step(self, state: State, result: StepResult) -> None:
        by_rank = self.strategy.gather([str(path) for one in state.batches for path in one.paths])
        suspects = result.nonfinite_ranks or range(len(by_rank))
        images = ", ".join(path for rank in suspects for path in by_rank[rank])
        terms = ", ".join(result.nonfinite)
        logger.warning("Skipped step %d: not finite: %s. Its images: %s", state.step, terms, images)
        if state.nonfinite_in_a_row >= self.settings.max_nonfinite_steps:
            raise TrainingError(
                f"{state.nonfinite_in_a_row} steps in a row were not finite ({terms}), and none "
                "of them was applied. Lower LearningRate.base_lr, lengthen the warm-up or set "
                "OptimizerBuilder.clip_grad_by_norm; check the labels of the images named above; "
                "with AMP, try -o amp=false or amp_dtype=bfloat16. -r auto resumes from before "
                "these steps."
            )
