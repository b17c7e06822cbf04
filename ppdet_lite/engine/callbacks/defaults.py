"""The callbacks that every run has, and those that top-level keys turn on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from ppdet_lite.config import Config
from ppdet_lite.config.settings import LogSettings, Settings
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.callbacks.curves import Curves
from ppdet_lite.engine.callbacks.limits import EarlyStopping, TimeBudget
from ppdet_lite.engine.callbacks.log_printer import LogPrinter
from ppdet_lite.engine.callbacks.model_size import ModelSize
from ppdet_lite.engine.callbacks.monitors import GpuMonitor, HostMemory, LoaderWatch
from ppdet_lite.engine.callbacks.profiler import Profiler, ProfilerOptions
from ppdet_lite.engine.callbacks.reporter import Reporter
from ppdet_lite.engine.callbacks.watchdog import Watchdog
from ppdet_lite.engine.callbacks.writers import MetricsFile, TensorBoard, VisualDL
from ppdet_lite.engine.device import Hardware
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError


def monitors(log: LogSettings, hardware: Hardware, total_steps: int) -> Iterator[Callback]:
    yield HostMemory()
    yield LoaderWatch(hardware.workers)
    if hardware.on_gpu:
        yield GpuMonitor()
    if log.watchdog_minutes:
        yield Watchdog(log.watchdog_minutes)
    if log.print_params or log.print_flops:
        yield ModelSize(log.print_params, log.print_flops)
    if log.profiler_options is not None:
        options = ProfilerOptions.parse(log.profiler_options)
        if options.batch_range[0] >= total_steps:
            raise ConfigError(
                f"profiler_options: the run has {total_steps} steps, and ends before batch_range "
                "begins. Lower that."
            )
        yield Profiler(options)


def writers(
    log: LogSettings, config: Config, readings: Callable[[State], Mapping[str, float]]
) -> Iterator[Callback]:
    yield Reporter(log.log_iter, readings)
    yield LogPrinter()
    yield MetricsFile()  # before the dashboards, which fill any gap of theirs from its file
    if uses_visualdl(log, config):
        yield VisualDL(log.vdl_log_dir)
    if log.use_tensorboard:
        yield TensorBoard()
    if log.plot_results:
        yield Curves()


def uses_visualdl(log: LogSettings, config: Config) -> bool:
    """`vdl_log_dir` turns it on, unless `use_vdl` is stated as false."""
    return log.use_vdl or (bool(log.vdl_log_dir) and "use_vdl" not in config)


def limits(settings: Settings, has_scores: bool) -> Iterator[Callback]:
    given = settings.limits
    if given.patience:
        if not has_scores:
            raise ConfigError("patience needs evaluations to count. Pass --eval, or leave it out.")
        yield EarlyStopping(settings.snapshots.best_metric, given.patience, given.min_delta)
    if given.max_hours is not None:
        yield TimeBudget(given.max_hours)
