"""The callbacks that every run has, and those that top-level keys turn on."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ppdet_lite.config.settings import Settings
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.callbacks.log_printer import LogPrinter
from ppdet_lite.engine.callbacks.metrics_file import MetricsFile
from ppdet_lite.engine.callbacks.reporter import Reporter
from ppdet_lite.engine.state import State


def default_callbacks(
    settings: Settings, readings: Callable[[State], Mapping[str, float]]
) -> list[Callback]:
    return [Reporter(settings.log.log_iter, readings), LogPrinter(), MetricsFile()]
