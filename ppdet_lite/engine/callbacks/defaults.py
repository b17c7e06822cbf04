"""The callbacks that a config turns on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from ppdet_lite.config import Workspace
from ppdet_lite.datasets import Dataset
from ppdet_lite.engine.callbacks.base import Callback, Run
from ppdet_lite.engine.callbacks.limits import EarlyStopping, TimeBudget
from ppdet_lite.engine.callbacks.log_printer import LogPrinter
from ppdet_lite.engine.callbacks.model_size import ModelSize
from ppdet_lite.engine.callbacks.monitors import DataWaitMonitor, GpuMonitor, HostMemory
from ppdet_lite.engine.callbacks.pictures import Pictures
from ppdet_lite.engine.callbacks.profiler import Profiler, ProfilerOptions
from ppdet_lite.engine.callbacks.pruning import Pruning
from ppdet_lite.engine.callbacks.reporter import Reporter
from ppdet_lite.engine.callbacks.watchdog import Watchdog
from ppdet_lite.engine.callbacks.writers import MetricsFile, TensorBoard, VisualDL
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError
from ppdet_lite.hardware.device import Hardware
from ppdet_lite.runtime import Predictor


def monitors(run: Run, hardware: Hardware, state: State) -> Iterator[Callback]:
    """Pruning, and what measures a step. They run before the writers, which record the step."""
    log = run.settings.log
    if run.settings.train.pruning:
        yield Pruning(run.settings.train.pruning, run.model)
    yield HostMemory()
    yield DataWaitMonitor(hardware.workers)
    if hardware.on_gpu:
        yield GpuMonitor()
    if log.watchdog_minutes:
        yield Watchdog(log.watchdog_minutes)
    if log.print_params or log.print_flops:
        yield ModelSize(log.print_params, log.print_flops)
    if log.profiler_options is not None:
        options = ProfilerOptions.parse(log.profiler_options)
        if options.batch_range[0] >= state.steps_left:
            raise ConfigError(
                f"profiler_options: the run has {state.steps_left} steps, and ends before "
                "batch_range begins. Lower that."
            )
        yield Profiler(options)


def writers(
    run: Run,
    hardware: Hardware,
    readings: Callable[[State], Mapping[str, float]],
    predictor: Callable[[], Predictor | None],
    pictured: Dataset,
) -> Iterator[Callback]:
    log, strategy = run.settings.log, run.strategy
    prints_line = strategy.world_size == 1 or strategy.rank in log.logging_ranks
    reporter = Reporter(log.log_iter, readings)
    printer = LogPrinter(prints_line, log.prints_memory and hardware.on_gpu)
    reporter.main_rank_only = printer.main_rank_only = not prints_line
    yield from (reporter, printer)
    yield MetricsFile()  # before the dashboards, which read missing rows from its file
    use_vdl = log.use_vdl or (log.vdl_log_dir and "use_vdl" not in run.config)
    if use_vdl:
        yield VisualDL(log.vdl_log_dir)
    if log.use_tensorboard:
        yield TensorBoard()
    if log.picture_iter and (use_vdl or log.use_tensorboard):
        yield Pictures(log.picture_iter, predictor(), pictured)


def limits(run: Run) -> Iterator[Callback]:
    settings = run.settings.limits
    if settings.patience:
        if not run.validates:
            raise ConfigError("patience needs evaluations to count. Pass --eval, or leave it out.")
        yield EarlyStopping(run.best_metric, settings.patience, settings.min_delta)
    if settings.max_hours is not None:
        yield TimeBudget(settings.max_hours)


def registered(workspace: Workspace) -> Iterator[Callback]:
    """Those that the key `callbacks` lists."""
    for entry in workspace.config.get("callbacks") or ():
        blueprint = workspace.blueprint(entry, workspace.config.origin("callbacks"))
        yield blueprint.require(Callback, "a Callback")()
