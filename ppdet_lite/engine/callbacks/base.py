"""What callbacks are built from: the base class, `ComposeCallback`, and the trigger `Every`."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppdet_lite.config import Config, Count, NonNegative
from ppdet_lite.config.settings import Settings
from ppdet_lite.engine.events import Event
from ppdet_lite.engine.state import State
from ppdet_lite.hardware.precision import Precision
from ppdet_lite.hardware.strategy import Strategy
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.objectives.base import Objective
from ppdet_lite.optim import ModelEMA
from ppdet_lite.stopping import FINISH, StopFlag
from ppdet_lite.structures import Classes

logger = logging.getLogger(__name__)


class StopTraining(Exception):
    """Raised by a callback, on any rank, to finish the run early. The message says why."""


@dataclass(frozen=True)
class Run:
    """The parts of a training run that a callback may use, as `self.run`."""

    id: str  # unchanged by a resume
    folder: Path
    config: Config
    settings: Settings
    best_metric: str  # the config's, or else the task's
    validates: bool  # whether evaluations compute metrics, and so choose a best model
    classes: Classes
    model: Detector
    objective: Objective
    ema: ModelEMA | None
    precision: Precision
    strategy: Strategy
    emit: Callable[[Event], None]


@dataclass(frozen=True)
class Every:
    """A periodic trigger. It is stateless, so it agrees across ranks and after a resume."""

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


class Callback:
    """Override the hooks that you need. They are listed in the order in which they run."""

    main_rank_only = True
    state_key: str | None = None
    """The name of this callback's state in checkpoints. By default that of its class."""
    run: Run
    """Set before any hook is called."""

    def __init__(self, model: object = None) -> None:
        """`model` is ignored; PaddleDetection's callbacks pass it. Use `self.run.model`."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned, when a run resumes."""

    def on_train_begin(self, state: State) -> None: ...

    def on_epoch_begin(self, state: State) -> None: ...

    def on_step_begin(self, state: State) -> None: ...

    def on_step_end(self, state: State) -> None: ...

    def on_eval_begin(self, state: State) -> None: ...

    def on_eval_end(self, state: State) -> None: ...

    def on_epoch_end(self, state: State) -> None: ...

    def on_train_end(self, state: State) -> None:
        """Also runs after an error or a signal; `state.outcome` says which."""

    def close(self) -> None:
        """Release files and threads. Runs once the last checkpoint is written."""

    def on_event(self, event: Event, state: State) -> None:
        """Receive what any callback passes to `run.emit`."""

    def readings(self, state: State) -> Mapping[str, float]:
        """Values to add to the row of a logged step."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint should keep: numbers, text, lists, dicts and NumPy arrays."""
        return {}


class ComposeCallback(Callback):
    """Runs callbacks in order, skipping those with `main_rank_only` on the other ranks."""

    main_rank_only = False

    def __init__(
        self, callbacks: Iterable[Callback] = (), is_main: bool = True, stop: StopFlag | None = None
    ) -> None:
        self._is_main = is_main
        self._stop = stop
        self._by_key: dict[str, Callback] = {}
        self._key_counts: Counter[str] = Counter()
        self.extend(callbacks)

    @property
    def callbacks(self) -> list[Callback]:
        return list(self._by_key.values())

    def extend(self, callbacks: Iterable[Callback]) -> None:
        for callback in callbacks:
            if isinstance(callback, ComposeCallback):
                self.extend(callback.callbacks)
                continue
            name = callback.state_key or type(callback).__name__
            self._key_counts[name] += 1
            if self._is_main or not callback.main_rank_only:
                self._by_key[f"{name}#{self._key_counts[name]}"] = callback

    def attach(self, run: Run) -> None:
        for callback in self.callbacks:
            callback.run = run

    def on_train_begin(self, state: State) -> None:
        self._each("on_train_begin", state)

    def on_epoch_begin(self, state: State) -> None:
        self._each("on_epoch_begin", state)

    def on_step_begin(self, state: State) -> None:
        self._each("on_step_begin", state)

    def on_step_end(self, state: State) -> None:
        self._each("on_step_end", state)

    def on_eval_begin(self, state: State) -> None:
        self._each("on_eval_begin", state)

    def on_eval_end(self, state: State) -> None:
        self._each("on_eval_end", state)

    def on_epoch_end(self, state: State) -> None:
        self._each("on_epoch_end", state)

    def on_event(self, event: Event, state: State) -> None:
        self._each("on_event", event, state)

    def on_train_end(self, state: State) -> None:
        self._each_even_after_errors("on_train_end", state)

    def close(self) -> None:
        self._each_even_after_errors("close")

    def readings(self, state: State) -> dict[str, float]:
        return {k: v for callback in self.callbacks for k, v in callback.readings(state).items()}

    def state_dict(self) -> dict[str, Any]:
        return {key: state for key, one in self._by_key.items() if (state := one.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, callback in self._by_key.items():
            if key in state:
                callback.load_state_dict(state[key])
        for key in sorted(state.keys() - self._by_key.keys()) if self._is_main else ():
            name = key.partition("#")[0]
            logger.warning(
                "The checkpoint has state for the callback %s, which this run lacks. If you have "
                "renamed its class, give it state_key = '%s'.",
                name,
                name,
            )

    def _each(self, hook: str, *arguments: object) -> None:
        for callback in self._by_key.values():
            self._call(callback, hook, *arguments)

    def _each_even_after_errors(self, hook: str, *arguments: object) -> None:
        with ExitStack() as stack:
            for callback in reversed(self.callbacks):
                stack.callback(self._call, callback, hook, *arguments)

    def _call(self, callback: Callback, hook: str, *arguments: object) -> None:
        try:
            getattr(callback, hook)(*arguments)
        except StopTraining as reason:
            if self._stop is None:
                raise
            if not self._stop.requested:
                logger.info("Stopping early: %s", reason)
            self._stop.request(FINISH)
