"""Stop training early, when the metric stops improving or the time limit is reached."""

from __future__ import annotations

from typing import Any

from ppdet_lite.engine.callbacks.base import Callback, StopTraining
from ppdet_lite.engine.checkpointer import signed_metric
from ppdet_lite.engine.state import State


class EarlyStopping(Callback):
    def __init__(self, metric: str, patience: int, min_delta: float) -> None:
        self._metric, self._patience, self._min_delta = metric, patience, min_delta
        self._best: float | None = None
        self._waited = 0

    def on_train_begin(self, state: State) -> None:
        self._check_patience()

    def on_eval_end(self, state: State) -> None:
        score = signed_metric(state.scores, self._metric, state.lower_is_better)
        if self._best is None or score > self._best + self._min_delta:
            self._best, self._waited = score, 0
        else:
            self._waited += 1
        self._check_patience()

    def state_dict(self) -> dict[str, Any]:
        return {"metric": self._metric, "best": self._best, "waited": self._waited}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["metric"] == self._metric:
            self._best, self._waited = state["best"], state["waited"]

    def _check_patience(self) -> None:
        if self._waited >= self._patience:
            raise StopTraining(
                f"{self._metric} has not improved in {self._waited} evaluations (patience)."
            )


class TimeBudget(Callback):
    def __init__(self, hours: float) -> None:
        self._hours = hours

    def on_train_begin(self, state: State) -> None:
        self.on_step_end(state)

    def on_step_end(self, state: State) -> None:
        if state.seconds >= 3600 * self._hours:
            raise StopTraining(f"the run has used its max_hours ({self._hours:g}).")
