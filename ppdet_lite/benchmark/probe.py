"""What both sides of a benchmark share. The peer's interpreter imports it, without ppdet_lite."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Job = Mapping[str, Any]
Figures = dict[str, float]

MARK = "figures: "
WARM_UP = 3
_TO_THE_HOST = ("numpy", "item", "tolist", "cpu", "__bool__", "__float__", "__int__", "__index__")
_SIZED_BY_DATA = ("nonzero", "masked_select", "unique")  # the host must learn the output's size


def serve(tasks: Mapping[str, Callable[[Job], Figures | None]]) -> None:
    job = json.loads(sys.argv[1])
    if figures := tasks[job["task"]](job):
        report(figures)


def report(figures: Figures) -> None:
    """Waits, workers and all, until the parent has read their memory and ends them."""
    print(f"\n{MARK}{json.dumps(figures)}", flush=True)
    sys.stdin.read()
    sys.exit()


def now() -> float:
    """The time once the device has done what it was given."""
    import paddle

    if paddle.get_device() != "cpu":
        paddle.device.synchronize()
    return time.perf_counter()


class StepClock:
    """Called at the end of each step. Waits for data come in bursts, so it takes the mean."""

    def __init__(self, steps: int, parts: Counter[str] | None = None) -> None:
        self._steps = steps
        self._parts = Counter() if parts is None else parts
        self._ends: list[float] = []

    def __call__(self) -> None:
        self._ends.append(now())
        if len(self._ends) == WARM_UP:
            self._parts.clear()
        if len(self._ends) == WARM_UP + self._steps:
            seconds = {"step": self._ends[-1] - self._ends[WARM_UP - 1], **self._parts}
            report({f"{name}, ms": 1000 * total / self._steps for name, total in seconds.items()})


class OperationCounter:
    """Called at the end of each step. Counts one step's kernels, and its waits for the device."""

    def __init__(self) -> None:
        self._steps = self._copies = self._depth = 0

    def __call__(self) -> None:
        import paddle

        self._steps += 1
        if self._steps == WARM_UP:
            for name in _TO_THE_HOST:
                setattr(paddle.Tensor, name, self._counted(getattr(paddle.Tensor, name)))
            paddle.set_flags({"FLAGS_low_precision_op_list": 1})
        if self._steps == WARM_UP + 1:
            listed = paddle.base.core.get_low_precision_op_list()
            calls = {op: sum(map(int, counts.split(","))) for op, counts in listed.items()}
            copies = self._copies + sum(calls.get(op, 0) for op in _SIZED_BY_DATA)
            report({"operations a step": sum(calls.values()), "copies to the host a step": copies})

    def _counted(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*arguments: Any, **keywords: Any) -> Any:
            self._copies += not self._depth  # `item` may call `numpy`
            self._depth += 1
            try:
                return method(*arguments, **keywords)
            finally:
                self._depth -= 1

        return counted


def loader_figures(epoch: Callable[[int], Iterable[Any]], job: Job) -> Figures:
    """With no workers, so that all of the work is on this process's CPU clock."""
    import cv2

    cv2.setNumThreads(1)
    batches: Iterator[Any] = (batch for number in range(1 << 30) for batch in epoch(number))
    next(batches)
    start = time.process_time()
    for _ in range(job["steps"]):
        next(batches)
    images = job["steps"] * job["batch_size"]
    return {"CPU ms an image": 1000 * (time.process_time() - start) / images}


def inference_figures(predict: Callable[[], Any], job: Job) -> Figures:
    times = []
    for _ in range(WARM_UP + job["steps"]):
        start = now()
        predict()
        times.append(now() - start)
    return {"ms a batch": 1000 * statistics.median(times[WARM_UP:])}


def evaluation_figures(score: Callable[[], Iterable[float]]) -> Figures:
    start, cpu_start = time.perf_counter(), time.process_time()
    values = list(score())
    times = {"seconds": time.perf_counter() - start, "CPU seconds": time.process_time() - cpu_start}
    return times | {f"figure {n}": float(value) for n, value in enumerate(values)}
