"""Timers and counters for all sides. The peers import this, so it must not import ppdet_lite."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Job = Mapping[str, Any]
Measurements = dict[str, float]

RESULT_PREFIX = "measurements: "
METRIC_PREFIX = "metric "  # of the keys that hold COCO metrics, not timings
WARM_UP = 3
MATRIX_SHAPE = (1536, 1536)
_HOST_COPIES = ("numpy", "item", "tolist", "cpu", "__bool__", "__float__", "__int__", "__index__")
_DYNAMIC_SHAPE_OPS = ("nonzero", "masked_select", "unique")  # each copies its size to the host


def run_task(**tasks: Callable[[Job], Measurements | None]) -> None:
    """Run the task that the JSON job on the command line names."""
    job = json.loads(sys.argv[1])
    if measurements := tasks[job["task"]](job):
        report(measurements)


def report(measurements: Measurements) -> None:
    """Print the result, then keep the workers alive until the parent has read their memory use."""
    print(f"\n{RESULT_PREFIX}{json.dumps(measurements)}", flush=True)
    sys.stdin.read()
    sys.exit()


def now() -> float:
    """The time after the device has finished its queued work."""
    import paddle

    if paddle.get_device() != "cpu":
        paddle.device.synchronize()
    return time.perf_counter()


class StepTimer:
    """Call after each step. Reports the mean, not the median, since data stalls come in bursts."""

    def __init__(self, steps: int, parts: Measurements | None = None) -> None:
        self._steps = steps
        self._parts = {} if parts is None else parts
        self._ends: list[float] = []

    def __call__(self) -> None:
        self._ends.append(now())
        if len(self._ends) == WARM_UP:
            self._parts.clear()
        if len(self._ends) == WARM_UP + self._steps:
            seconds = {"step": self._ends[-1] - self._ends[WARM_UP - 1], **self._parts}
            report({f"{name}, ms": 1000 * total / self._steps for name, total in seconds.items()})


class OperationCounter:
    """Call after each step. Counts one step's kernels and device-to-host copies."""

    def __init__(self) -> None:
        self._steps = self._copies = self._depth = 0

    def __call__(self) -> None:
        import paddle

        self._steps += 1
        if self._steps == WARM_UP:
            for name in _HOST_COPIES:
                setattr(paddle.Tensor, name, self._count_calls(getattr(paddle.Tensor, name)))
            paddle.set_flags({"FLAGS_low_precision_op_list": 1})
        if self._steps == WARM_UP + 1:
            listed = paddle.base.core.get_low_precision_op_list()
            calls = {op: sum(map(int, counts.split(","))) for op, counts in listed.items()}
            copies = self._copies + sum(calls.get(op, 0) for op in _DYNAMIC_SHAPE_OPS)
            report({"operations a step": sum(calls.values()), "copies to the host a step": copies})

    def _count_calls(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            self._copies += not self._depth  # `item` may call `numpy`
            self._depth += 1
            try:
                return method(*args, **kwargs)
            finally:
                self._depth -= 1

        return counted


def time_loader(epoch: Callable[[int], Iterable[Any]], job: Job) -> Measurements:
    """The loader must have no workers, so that this process's CPU time covers all the work."""
    import cv2

    cv2.setNumThreads(1)
    batches: Iterator[Any] = (batch for number in range(1 << 30) for batch in epoch(number))
    next(batches)
    start = time.process_time()
    for _ in range(job["steps"]):
        next(batches)
    images = job["steps"] * job["batch_size"]
    return {"CPU ms an image": 1000 * (time.process_time() - start) / images}


def time_inference(predict: Callable[[], Any], job: Job) -> Measurements:
    times = []
    for _ in range(WARM_UP + job["steps"]):
        start = now()
        predict()
        times.append(now() - start)
    return {"ms a batch": 1000 * statistics.median(times[WARM_UP:])}


def seeded_array(shape: Sequence[int]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def time_backbone(
    forward: Callable[[], Any],
    backward: Callable[[Any], Any],
    multiply: Callable[[], Any],
    job: Job,
) -> Measurements:
    """Medians on a CPU. `multiply` squares a matrix of MATRIX_SHAPE, and its best time counts."""
    clock, times, products = time.perf_counter, [], []
    for _ in range(WARM_UP + job["steps"]):
        start = clock()
        outputs = forward()
        middle = clock()
        backward(outputs)
        times.append((clock() - start, middle - start, clock() - middle))
    for _ in range(8):
        start = clock()
        multiply()
        products.append(clock() - start)
    both, forwards, backwards = np.median(times[WARM_UP:], axis=0).tolist()
    return {
        "forward and backward, ms": 1000 * both,
        "forward, ms": 1000 * forwards,
        "backward, ms": 1000 * backwards,
        "GFLOP/s": job["flops"] / both / 1e9,
        "matrix product, GFLOP/s": 2 * MATRIX_SHAPE[0] ** 3 / min(products) / 1e9,
    }


def save_numbers(job: Job, side: str, **groups: Iterable[Any]) -> None:
    """Save each group of tensors as one vector, for the parent to compare the sides."""
    vectors: dict[str, Any] = {
        name: np.concatenate([one.detach().numpy().ravel() for one in group if one is not None])
        for name, group in groups.items()
    }
    np.savez(Path(job["folder"], f"{side}.npz"), **vectors)


def time_evaluation(score: Callable[[], Iterable[float]]) -> Measurements:
    start, cpu_start = time.perf_counter(), time.process_time()
    values = list(score())
    times = {"seconds": time.perf_counter() - start, "CPU seconds": time.process_time() - cpu_start}
    return times | {f"{METRIC_PREFIX}{n}": float(value) for n, value in enumerate(values)}
