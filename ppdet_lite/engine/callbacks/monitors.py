"""What the machine is doing: memory, the GPU, and a loader that cannot keep up."""

from __future__ import annotations

import logging
import math
import multiprocessing
import os
import statistics
import time
from collections import deque
from contextlib import suppress
from typing import Any

import paddle
import psutil

from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.state import State

logger = logging.getLogger(__package__)

_MIB = 2**20


class HostMemory(Callback):
    """Of this rank and its workers. Where the system can tell, shared pages count once."""

    SECONDS_BETWEEN_READINGS = 30.0  # a reading walks every page table

    def __init__(self) -> None:
        self._megabytes, self._read_at = 0.0, -math.inf

    def readings(self, state: State) -> dict[str, float]:
        if time.monotonic() - self._read_at >= self.SECONDS_BETWEEN_READINGS:
            family = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
            self._megabytes, self._read_at = sum(map(_memory_of, family)) / _MIB, time.monotonic()
        return {"host_memory_mb": self._megabytes}


def _memory_of(pid: int | None) -> int:
    try:
        process = psutil.Process(pid)
        return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    except psutil.Error:
        return 0


class GpuMonitor(Callback):
    """Paddle's own peak, and what NVML says of the whole card if there is an NVML."""

    def __init__(self) -> None:
        import pynvml

        self._nvml = pynvml
        self._card: Any = None

    def on_train_begin(self, state: State) -> None:
        with suppress(self._nvml.NVMLError):
            self._nvml.nvmlInit()
            card = _physical_card(int(paddle.get_device().partition(":")[2] or 0))
            if card.isdigit():
                self._card = self._nvml.nvmlDeviceGetHandleByIndex(int(card))
            else:
                self._card = self._nvml.nvmlDeviceGetHandleByUUID(card)

    def readings(self, state: State) -> dict[str, float]:
        values = {"gpu_peak_allocated_mb": paddle.device.cuda.max_memory_allocated() / _MIB}
        if self._card is not None:
            with suppress(self._nvml.NVMLError):
                values["gpu_memory_mb"] = self._nvml.nvmlDeviceGetMemoryInfo(self._card).used / _MIB
                values["gpu_utilization"] = self._nvml.nvmlDeviceGetUtilizationRates(self._card).gpu
        return values

    def close(self) -> None:
        with suppress(self._nvml.NVMLError):
            self._nvml.nvmlShutdown()


def _physical_card(index: int) -> str:
    """NVML, unlike CUDA, sees all cards."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)


class LoaderWatch(Callback):
    STEPS = 50
    _TOO_MUCH = 0.3

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._times: deque[tuple[float, float]] = deque(maxlen=self.STEPS)
        self._has_warned = False

    def on_step_end(self, state: State) -> None:
        self._times.append((state.data_seconds, state.step_seconds))
        if self._has_warned or len(self._times) < self.STEPS:
            return
        # Workers deliver in bursts, so waits are summed. The longest is usually their start.
        waits, steps = zip(*sorted(self._times)[:-1], strict=True)
        self._times.clear()
        share = statistics.fmean(waits) / max(statistics.fmean(steps), 1e-9)
        if share > self._TOO_MUCH:
            self._has_warned = True
            logger.warning(
                "The loader is the bottleneck: %.0f%% of a step is spent waiting for images. Raise "
                "worker_num (now %d), set TrainReader.cache_mb, or shrink very large images.",
                *(100 * share, self._workers),
            )
