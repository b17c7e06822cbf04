"""The progress of a training run, as callbacks see it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ppdet_lite.batches import Batch
from ppdet_lite.tasks.scorer import Evaluation, combined

if TYPE_CHECKING:
    from ppdet_lite.engine.step import StepResult

Outcome = Literal["running", "finished", "interrupted", "failed", "failed in mid-update"]


@dataclass(frozen=True)
class State:
    """Read-only, and equal on every rank except for `batches` and the two step times."""

    epochs: int
    steps_per_epoch: int
    epoch: int = 0  # from 0
    steps_in_epoch: int = 0  # finished in this epoch
    step: int = 0  # finished in the whole run
    skipped_steps: int = 0
    nonfinite_in_a_row: int = 0  # skipped since the last applied step, without AMP's overflows
    seconds: float = 0.0  # of training, over all resumes
    previous_seconds: float = 0.0  # `seconds` a step earlier
    epoch_is_over: bool = False  # its steps and its evaluation are both done
    outcome: Outcome = "running"

    learning_rate: float = 0.0
    result: StepResult | None = None
    batches: tuple[Batch, ...] = ()
    data_seconds: float = 0.0  # the last step's wait for its batches
    step_seconds: float = 0.0  # including that wait

    evaluations: Mapping[str, Evaluation] = field(default_factory=dict)
    """By data set; `""` is EvalDataset. Empty unless the current weights have been evaluated."""

    @property
    def scores(self) -> dict[str, float]:
        """Every metric of `evaluations`, such as `bbox_ap` and `night/bbox_ap`."""
        return combined(self.evaluations).values

    @property
    def lower_is_better(self) -> frozenset[str]:
        """The names in `scores` that their metric declares as lower-is-better."""
        return combined(self.evaluations).lower_is_better

    @property
    def schedule_step(self) -> int:
        """The learning rate schedule's position: applied steps, at the current batch size."""
        return max(0, self.epoch * self.steps_per_epoch + self.steps_in_epoch - self.skipped_steps)

    @property
    def steps_left(self) -> int:
        return max(0, (self.epochs - self.epoch) * self.steps_per_epoch - self.steps_in_epoch)

    def __getitem__(self, key: str) -> Any:
        """The `status[...]` that callbacks written for PaddleDetection read."""
        step_id = self.steps_in_epoch - (self.result is not None)
        status = {"mode": "train", "epoch_id": self.epoch, "step_id": step_id}
        times = {"batch_time": self.step_seconds, "data_time": self.data_seconds}
        return (vars(self) | status | times)[key]
