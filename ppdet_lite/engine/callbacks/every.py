"""A periodic trigger. It is stateless, so it agrees across ranks and after a resume."""

from __future__ import annotations

from dataclasses import dataclass

from ppdet_lite.config import Count, NonNegative
from ppdet_lite.engine.state import State


@dataclass(frozen=True)
class Every:
    """Call `after_step` in `on_step_end` and `after_epoch` in `on_epoch_end`."""

    steps: Count | None = None
    epochs: Count | None = None
    minutes: NonNegative | None = None

    def after_step(self, state: State) -> bool:
        if self.steps and state.step % self.steps == 0:
            return True
        if not self.minutes:
            return False
        period = 60 * self.minutes
        return state.seconds // period > state.previous_seconds // period

    def after_epoch(self, state: State) -> bool:
        return self.epochs is not None and (state.epoch + 1) % self.epochs == 0
