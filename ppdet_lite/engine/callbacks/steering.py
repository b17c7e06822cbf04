"""Override the learning rate of a running job through `steer.yml` in its folder."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass

from ppdet_lite.checkpoint.artifacts import STEERING_FILE
from ppdet_lite.config import Config, NonNegative, parse_yaml
from ppdet_lite.config.arguments import build_dataclass
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError
from ppdet_lite.files import read_text

logger = logging.getLogger(__package__)


@dataclass(frozen=True)
class _Override:
    learning_rate: NonNegative | None = None
    learning_rate_factor: NonNegative = 1.0


class Steering(Callback):
    """Wraps the schedule. The main rank reads the file, and broadcasts it to the other ranks."""

    main_rank_only = False

    def __init__(self, schedule: Callable[[int], float], steps_between_reads: int) -> None:
        self._schedule = schedule
        self._steps_between_reads = steps_between_reads
        self._override = _Override()
        self._last_error = ""

    def learning_rate(self, step: int) -> float:
        constant, factor = self._override.learning_rate, self._override.learning_rate_factor
        return factor * (self._schedule(step) if constant is None else constant)

    def on_train_begin(self, state: State) -> None:
        self._refresh(state)

    def on_step_end(self, state: State) -> None:
        if state.step % self._steps_between_reads == 0:
            self._refresh(state)

    def _refresh(self, state: State) -> None:
        override = self.run.strategy.on_main(self._read)
        if override != self._override:
            self._override = override
            lr, step = self.learning_rate(state.schedule_step), state.step + 1
            logger.info("%s: the learning rate is %g from step %d.", STEERING_FILE, lr, step)

    def _read(self) -> _Override:
        path = self.run.folder / STEERING_FILE
        if not path.exists():
            return _Override()
        try:
            keys = parse_yaml(read_text(path, ConfigError, max_bytes=1 << 20), str(path))
            if keys is None:  # an editor may be in the middle of saving it
                return self._override
            if not isinstance(keys, Config):
                raise ConfigError("write 'learning_rate_factor: 0.5'.", where=path)
            return build_dataclass(_Override, keys, "the file")
        except ConfigError as error:
            if str(error) != self._last_error:
                logger.warning("%s The learning rate stays as it is.", error)
            self._last_error = str(error)
            return self._override
