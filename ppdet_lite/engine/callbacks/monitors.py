"""Monitor host memory, the GPU, and the time spent waiting for data."""

from __future__ import annotations

import logging
import math
import multiprocessing
import os
import time
from contextlib import suppress
from typing import Any

import paddle
import psutil

from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.state import State

logger = logging.getLogger(__package__)

_MIB = 2**20


class HostMemory(Callback):
    """The memory of this rank and its loader workers. On Linux, shared pages count once."""

    SECONDS_BETWEEN_READINGS = 30.0  # a reading walks every page table
    _megabytes = 0.0
    _read_at = -math.inf

    def readings(self, state: State) -> dict[str, float]:
        if time.monotonic() - self._read_at >= self.SECONDS_BETWEEN_READINGS:
            pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
            self._megabytes, self._read_at = sum(map(_memory_of, pids)) / _MIB, time.monotonic()
        return {"host_memory_mb": self._megabytes}


def _memory_of(pid: int | None) -> int:
    try:
        process = psutil.Process(pid)
        return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    except psutil.Error:
        return 0


class GpuMonitor(Callback):
    """Paddle's peak allocation and, if NVML is available, the whole GPU's memory and load."""

    def __init__(self) -> None:
        import pynvml

        self._nvml = pynvml
        self._gpu: Any = None

    def on_train_begin(self, state: State) -> None:
        with suppress(self._nvml.NVMLError):
            self._nvml.nvmlInit()
            gpu = _physical_gpu(int(paddle.get_device().partition(":")[2] or 0))
            if gpu.isdigit():
                self._gpu = self._nvml.nvmlDeviceGetHandleByIndex(int(gpu))
            else:
                self._gpu = self._nvml.nvmlDeviceGetHandleByUUID(gpu)

    def readings(self, state: State) -> dict[str, float]:
        values = {"gpu_peak_allocated_mb": paddle.device.cuda.max_memory_allocated() / _MIB}
        if self._gpu is not None:
            with suppress(self._nvml.NVMLError):
                values["gpu_memory_mb"] = self._nvml.nvmlDeviceGetMemoryInfo(self._gpu).used / _MIB
                values["gpu_utilization"] = self._nvml.nvmlDeviceGetUtilizationRates(self._gpu).gpu
        return values

    def close(self) -> None:
        with suppress(self._nvml.NVMLError):
            self._nvml.nvmlShutdown()


def _physical_gpu(index: int) -> str:
    """The index or UUID for NVML, which ignores CUDA_VISIBLE_DEVICES."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)


class DataWaitMonitor(Callback):
    """Warns once if training spends much of its time waiting for data."""

    STEPS = 50
    _MAX_WAIT_FRACTION = 0.3

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._times: list[tuple[float, float]] = []
        self._has_warned = False

    def on_step_end(self, state: State) -> None:
        if self._has_warned:
            return
        self._times.append((state.data_seconds, state.step_seconds))
        if len(self._times) < self.STEPS:
            return
        # Workers deliver in bursts, so the waits are summed. The longest is usually their startup.
        waits, steps = zip(*sorted(self._times)[:-1], strict=True)
        self._times.clear()
        if (fraction := sum(waits) / max(sum(steps), 1e-9)) > self._MAX_WAIT_FRACTION:
            self._has_warned = True
            logger.warning(
                f"The loader is the bottleneck: {fraction:.0%} of a step is spent waiting for "
                f"images. Raise worker_num (now {self._workers}), set TrainReader.cache_mb, or "
                "shrink very large images."
            )
