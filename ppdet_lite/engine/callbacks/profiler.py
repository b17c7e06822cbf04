"""Run Paddle's profiler over a range of steps, and write a Chrome trace."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import paddle

from ppdet_lite.config import Config, NonNegativeInt, apply_overrides
from ppdet_lite.config.arguments import build_dataclass
from ppdet_lite.engine.callbacks.base import Callback, StopTraining
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError
from ppdet_lite.hardware.device import gpu_count

logger = logging.getLogger(__package__)


@dataclass(frozen=True)
class ProfilerOptions:
    """The last four options are accepted for PaddleDetection's configs, and have no effect."""

    batch_range: tuple[NonNegativeInt, NonNegativeInt] = (10, 20)
    exit_on_finished: bool = True
    profile_path: str = "profile"
    state: str = "All"
    sorted_key: str = "total"
    tracer_option: str = "Default"
    timer_only: bool = False

    def __post_init__(self) -> None:
        if self.batch_range[0] >= self.batch_range[1]:
            raise ConfigError("batch_range must be [first, last + 1], such as [10, 20].")

    @classmethod
    def parse(cls, text: str) -> ProfilerOptions:
        options = apply_overrides(Config(), filter(None, map(str.strip, text.split(";"))))
        return build_dataclass(cls, options, "profiler_options")


class Profiler(Callback):
    """`batch_range` counts this process's steps, so that a resumed run can be profiled too."""

    main_rank_only = False

    def __init__(self, options: ProfilerOptions) -> None:
        if paddle.is_compiled_with_cuda() and not gpu_count():
            raise ConfigError(
                "The profiler of Paddle's GPU build needs a GPU. Leave out profiler_options."
            )
        self._options = options
        self._steps = 0
        self._profiler: Any = None

    def on_train_begin(self, state: State) -> None:
        if self._options.batch_range[0] >= state.steps_left:
            logger.warning("The run ends before the profiler's batch_range begins. Lower that.")

    def on_step_begin(self, state: State) -> None:
        if self._steps == self._options.batch_range[0]:
            targets = [paddle.profiler.ProfilerTarget.CPU] if paddle.get_device() == "cpu" else None
            self._profiler = paddle.profiler.Profiler(targets=targets, on_trace_ready=self._write)
            self._profiler.start()
        elif self._profiler:
            self._profiler.step()

    def on_step_end(self, state: State) -> None:
        self._steps += 1
        if self._steps == self._options.batch_range[1]:
            self.close()
            if self._options.exit_on_finished:
                raise StopTraining("the profile is written, and exit_on_finished is true")

    def close(self) -> None:
        if profiler := self._profiler:
            self._profiler = None
            profiler.stop()

    def _write(self, profiler: Any) -> None:
        path = self.run.folder / self._options.profile_path / f"rank{self.run.strategy.rank}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        profiler.export(str(path), "json")
        logger.info("Saved a trace for chrome://tracing or Perfetto: %s", path)
