"""Single-process and distributed training: ranks, model wrapping and collectives."""

from __future__ import annotations

import logging
import os
import socket
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np
import paddle
import paddle.distributed as dist
import psutil
from numpy.typing import NDArray
from paddle import Tensor, nn

from ppdet_lite.config.settings import DeviceSettings
from ppdet_lite.errors import OtherRankError, UserError
from ppdet_lite.modeling.normalization import concat, convert_to_sync_norm, split_into
from ppdet_lite.optim import Optimizer
from ppdet_lite.paddle_api import tcp_store
from ppdet_lite.process import block_signals, is_alive

logger = logging.getLogger(__name__)
T = TypeVar("T")

_FAILURES_KEY = "ppdet_lite/failures"
_ARRIVALS_KEY = "ppdet_lite/arrivals"
_MULTI_NODE_TIMEOUT = 1800  # seconds, as NCCL's; we cannot see if a remote rank is alive


class Strategy:
    """A single process, whose collectives return their input."""

    rank = 0
    world_size = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def prepare(self, model: nn.Layer) -> None:
        """Replace layers as needed, before an optimizer or an EMA refers to them."""

    def wrap(self, objective: nn.Layer, optimizer: Optimizer) -> nn.Layer:
        """Wrap the objective so that its backward pass averages gradients over the ranks."""
        return objective

    def without_gradient_sync(self, wrapped: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def wait_for_ranks(self) -> None:
        """Call this before a collective, so that a slow rank does not make it time out."""

    def mean(self, value: Tensor) -> Tensor:
        return value

    def concat(self, value: Tensor) -> Tensor:
        """All ranks' tensors, which have one shape, joined in rank order. No gradient flows."""
        return value

    def gather_numbers(self, on_device: Tensor, on_host: Sequence[float]) -> NDArray[np.float64]:
        """One row per rank, of its two vectors concatenated. Copies from the device once."""
        return np.concatenate([on_device.numpy(), on_host], dtype=np.float64)[None]

    def gather(self, value: T) -> list[T]:
        return [value]

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` on the main rank only, and return its result on every rank."""
        return work()

    def copy_from_main(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite these vectors with the main rank's values."""

    def report_first_failure(self) -> AbstractContextManager[None]:
        """One rank's error breaks the others' collectives. Raise that first error on all ranks."""
        return nullcontext()


class DataParallelStrategy(Strategy):
    def __init__(self, settings: DeviceSettings, on_gpu: bool) -> None:
        self._settings = settings
        self._on_gpu = on_gpu
        if not on_gpu:  # a GPU build would pick NCCL even under use_gpu: false
            os.environ["PADDLE_DISTRI_BACKEND"] = "gloo"
        self._init_process_group()
        self.rank, self.world_size = dist.get_rank(), dist.get_world_size()
        self._barrier = None if on_gpu else _shared_barrier()

    def _init_process_group(self) -> None:
        if not dist.is_initialized():
            dist.init_parallel_env()

    def prepare(self, model: nn.Layer) -> None:
        if self._settings.norm_type != "sync_bn":
            return
        if self._on_gpu:
            convert_to_sync_norm(model)
        else:
            logger.info("sync_bn needs GPUs, so each rank normalises its own batch.")

    def wrap(self, objective: nn.Layer, optimizer: Optimizer) -> nn.Layer:
        unused = self._settings.find_unused_parameters
        self.wait_for_ranks()
        return paddle.DataParallel(objective, find_unused_parameters=unused)

    def without_gradient_sync(self, wrapped: Any) -> AbstractContextManager[None]:
        return wrapped.no_sync()

    def wait_for_ranks(self) -> None:
        if self._barrier:
            self._barrier.wait()

    def mean(self, value: Tensor) -> Tensor:
        total = value.detach().astype("float32").clone()  # gloo sums float16 wrongly
        self.wait_for_ranks()
        dist.all_reduce(total)
        return total / self.world_size

    def concat(self, value: Tensor) -> Tensor:
        parts: list[Tensor] = []
        self.wait_for_ranks()
        dist.all_gather(parts, value.detach().contiguous())
        return paddle.concat(parts)

    def gather_numbers(self, on_device: Tensor, on_host: Sequence[float]) -> NDArray[np.float64]:
        row = paddle.concat([on_device.astype("float64"), paddle.to_tensor(on_host, "float64")])
        rows: list[Tensor] = []
        self.wait_for_ranks()
        dist.all_gather(rows, row)
        return paddle.stack(rows).numpy()

    def gather(self, value: T) -> list[T]:
        values: list[Any] = []
        self.wait_for_ranks()
        dist.all_gather_object(values, value)
        return values

    def on_main(self, work: Callable[[], T]) -> T:
        result: list[Any] = [work() if self.is_main else None]
        self.wait_for_ranks()
        dist.broadcast_object_list(result, src=0)
        return result[0]

    def copy_from_main(self, tensors: Sequence[Tensor]) -> None:
        joined = concat(tensors)
        self.wait_for_ranks()
        dist.broadcast(joined, src=0)
        split_into(tensors, joined)

    @contextmanager
    def report_first_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = self._earlier_failure(error)
            if cause is None:
                raise
            raise OtherRankError(cause) from None

    def _earlier_failure(self, error: Exception) -> str | None:
        """The first failure of any rank, shared through the TCP store. None if it is `error`."""
        text = str(error) if isinstance(error, UserError) else traceback.format_exc()
        ended = self._barrier.ended_ranks() if self._barrier else []
        death = f"Rank {ended[0]} has ended, so this one does too. See its log." if ended else None
        try:
            store = tcp_store()
            if store.add(_FAILURES_KEY, 1) == 1:
                store.set("ppdet_lite/failure", death or f"Rank {self.rank} failed: {text}")
                return death
            return store.get("ppdet_lite/failure").decode()
        except Exception:  # the store ends with the main rank, whose own log then has the cause
            return death


class FleetStrategy(DataParallelStrategy):
    def _init_process_group(self) -> None:
        from paddle.distributed import fleet

        options = fleet.DistributedStrategy()
        options.find_unused_parameters = self._settings.find_unused_parameters
        fleet.init(is_collective=True, strategy=options)

    def wrap(self, objective: nn.Layer, optimizer: Optimizer) -> nn.Layer:
        from paddle.distributed import fleet

        optimizer.paddle = fleet.distributed_optimizer(optimizer.paddle)
        self.wait_for_ranks()
        return fleet.distributed_model(objective)


class StoreBarrier:
    """Put before each collective on the CPU, since gloo times out after 30 seconds.

    Each rank increments a counter in Paddle's TCP store, and waits until all ranks have.
    """

    def __init__(self) -> None:
        self._world_size = dist.get_world_size()
        ranks: list[tuple[str, int, float]] = []
        host = socket.gethostname()
        dist.all_gather_object(ranks, (host, os.getpid(), psutil.Process().create_time()))
        self._local: dict[int, psutil.Process] = {}
        for rank, (its_host, pid, created) in enumerate(ranks):
            with suppress(psutil.Error):  # containers may share a host name but not process ids
                if its_host == host and abs(psutil.Process(pid).create_time() - created) < 1:
                    self._local[rank] = psutil.Process(pid)

    def wait(self) -> None:
        """Returns early if a rank has failed. The collective that follows then raises."""
        started = time.monotonic()
        with suppress(RuntimeError, ValueError, OSError):  # the store ends with the main rank
            arrived = self._add(_ARRIVALS_KEY, 1)
            target = arrived + -arrived % self._world_size
            while arrived < target:
                waited = time.monotonic() - started
                if waited > 0.1 and self._cannot_complete(waited):
                    return
                time.sleep(min(waited / 20, 0.05))
                arrived = self._add(_ARRIVALS_KEY, 0)

    def ended_ranks(self) -> list[int]:
        return [rank for rank, process in self._local.items() if not is_alive(process)]

    def _add(self, key: str, amount: int) -> int:
        with block_signals():  # the store does not retry a read that a signal has interrupted
            return tcp_store().add(key, amount)

    def _cannot_complete(self, waited: float) -> bool:
        if self.ended_ranks() or self._add(_FAILURES_KEY, 0):
            return True
        return len(self._local) < self._world_size and waited > _MULTI_NODE_TIMEOUT


_shared_barrier = cache(StoreBarrier)


def choose_strategy(settings: DeviceSettings, on_gpu: bool) -> Strategy:
    if int(os.environ.get("PADDLE_TRAINERS_NUM", "1")) > 1:
        return (FleetStrategy if settings.fleet else DataParallelStrategy)(settings, on_gpu)
    if settings.fleet:
        logger.info("There is one rank, so fleet has nothing to do.")
    return Strategy()
