"""Choosing the device and the threads, and setting up Paddle's global state for a call."""

from __future__ import annotations

import logging
import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import paddle
from threadpoolctl import ThreadpoolController

from ppdet_lite.config import Config
from ppdet_lite.config.origins import is_overridden
from ppdet_lite.config.settings import DeviceSettings, Settings
from ppdet_lite.datasets import Dataset
from ppdet_lite.engine.precision import Precision
from ppdet_lite.engine.strategy import Strategy, choose_strategy
from ppdet_lite.errors import ConfigError
from ppdet_lite.loader import Loader
from ppdet_lite.logs import package_log
from ppdet_lite.machine import cores_of_this_rank, default_compute_threads
from ppdet_lite.modeling import ops
from ppdet_lite.paddle_api import preserve_rng_state, set_num_threads, use_dynamic_mode
from ppdet_lite.process import generators_kept, shared_context, warning_ignored

logger = logging.getLogger(__name__)

_seeding = threading.RLock()


@dataclass(frozen=True)
class Hardware:
    """What a Trainer computes with."""

    device: str
    threads: int
    strategy: Strategy
    precision: Precision
    workers: int

    @classmethod
    def set_up(cls, settings: Settings, config: Config) -> Hardware:
        device = choose_device(settings.device, config)
        threads = settings.device.compute_threads or default_compute_threads()
        on_gpu = device != "cpu"
        with _computing_on(device, threads):
            strategy = choose_strategy(settings.device, on_gpu)
            precision = Precision(settings.amp, on_gpu)
        return cls(device, threads, strategy, precision, worker_count(settings.device, on_gpu))

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Compute here, in any thread, and leave the process as it was. Also a decorator."""
        with _computing_on(self.device, self.threads):
            yield

    def loader(self, reader: Any, dataset: Dataset, seed: int = 0) -> Loader:
        """This rank's shard of a data set."""
        rank, world_size = self.strategy.rank, self.strategy.world_size
        return reader(dataset, self.workers, seed=seed, rank=rank, world_size=world_size)


@contextmanager
def _computing_on(device: str, threads: int) -> Iterator[None]:
    use_dynamic_mode()
    with package_log(), _paddle_state_kept():
        if paddle.get_device() != device:
            paddle.set_device(device)
        use_threads(threads)
        yield


@shared_context
def _paddle_state_kept() -> Iterator[None]:
    device = paddle.get_device()
    threads = max((library["num_threads"] for library in _openmp().info()), default=1)
    with warning_ignored("When training, we now always track global mean"):
        yield
    set_num_threads(threads)
    if paddle.get_device() != device:
        paddle.set_device(device)


@cache
def _openmp() -> ThreadpoolController:
    """Paddle can set its number of threads, but not tell it."""
    return ThreadpoolController().select(prefix="libiomp")


def gpu_count() -> int:
    return paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0


def choose_device(settings: DeviceSettings, config: Config) -> str:
    """Without a GPU, a config file's `use_gpu: true` means the CPU, and the user's is refused."""
    if settings.use_gpu is not False and gpu_count() > 0:
        return "gpu:" + os.environ.get("FLAGS_selected_gpus", "0").split(",")[0]  # noqa: SIM112
    if settings.use_gpu:
        if is_overridden(config, "use_gpu"):
            cause = (
                "Paddle finds no GPU. Check the driver and CUDA_VISIBLE_DEVICES"
                if paddle.is_compiled_with_cuda()
                else "this build of Paddle has no GPU support. Install paddlepaddle-gpu instead"
            )
            raise ConfigError(
                f"use_gpu is true, but {cause}, or pass -o use_gpu=false.",
                where=config.origin("use_gpu"),
            )
        logger.warning("use_gpu is true, but Paddle finds no GPU. Going on on the CPU.")
    return "cpu"


def use_threads(count: int) -> None:
    set_num_threads(count)
    ops.set_threads(count)


def worker_count(settings: DeviceSettings, on_gpu: bool) -> int:
    """A GPU leaves the cores to the loader. On a CPU the model needs most of them."""
    if settings.worker_num is not None:
        return settings.worker_num
    cores = cores_of_this_rank()
    return max(1, min(8, cores - 1 if on_gpu else cores // 4))


@shared_context
def all_generators_kept() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and Paddle."""
    with generators_kept(), preserve_rng_state():
        yield


@contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Make every global generator a function of `key`, so that none has state to save.

    Runs in other threads wait, since they would draw from the same generators.
    """
    seed = int(np.random.SeedSequence(key).generate_state(1)[0] >> 1)
    with _seeding, all_generators_kept():
        paddle.seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        yield
