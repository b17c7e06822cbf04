"""Changing the learning rate of a live run through a file in its folder."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass

from ppdet_lite.checkpoint.records import STEERING_FILE
from ppdet_lite.config import Config, NonNegative, parse_yaml
from ppdet_lite.config.arguments import Converter
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError
from ppdet_lite.files import read_text

logger = logging.getLogger(__package__)


@dataclass(frozen=True)
class _Wish:
    learning_rate: NonNegative | None = None
    learning_rate_factor: NonNegative = 1.0


class Steering(Callback):
    """Stands in for the schedule. The main rank reads the file, and all ranks change together."""

    main_rank_only = False

    def __init__(self, schedule: Callable[[int], float], steps_between_reads: int) -> None:
        self._schedule = schedule
        self._steps_between_reads = steps_between_reads
        self._wish = _Wish()
        self._complaint = ""

    def rate(self, step: int) -> float:
        stated = self._wish.learning_rate
        return self._wish.learning_rate_factor * (
            self._schedule(step) if stated is None else stated
        )

    def on_train_begin(self, state: State) -> None:
        self._follow(state)

    def on_step_end(self, state: State) -> None:
        if state.step % self._steps_between_reads == 0:
            self._follow(state)

    def _follow(self, state: State) -> None:
        wish = self.run.strategy.on_main(self._read)
        if wish != self._wish:
            self._wish = wish
            rate = self.rate(state.schedule_step)
            logger.info("%s: the rate is %g from step %d.", STEERING_FILE, rate, state.step + 1)

    def _read(self) -> _Wish:
        path = self.run.folder / STEERING_FILE
        if not path.exists():
            return _Wish()
        try:
            keys = parse_yaml(read_text(path, ConfigError, max_bytes=1 << 20), str(path))
            if keys is None:  # an editor may be in the middle of saving it
                return self._wish
            if not isinstance(keys, Config):
                raise ConfigError("write 'learning_rate_factor: 0.5'.", where=path)
            return Converter(None).dataclass(_Wish, keys, "the file", None)
        except ConfigError as error:
            if str(error) != self._complaint:
                logger.warning("%s The rate stays as it is.", error)
            self._complaint = str(error)
            return self._wish
