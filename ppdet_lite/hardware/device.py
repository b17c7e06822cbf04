"""The device, the threads and the random seeds: Paddle's global state during a call."""

from __future__ import annotations

import logging
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import paddle
from threadpoolctl import ThreadpoolController

from ppdet_lite.config import Config
from ppdet_lite.config.settings import AmpSettings, DeviceSettings, Settings
from ppdet_lite.cuda import NO_CARD, explain_unused_gpu, require_working_gpu
from ppdet_lite.datasets import Dataset
from ppdet_lite.errors import ConfigError
from ppdet_lite.hardware.precision import Precision, for_card
from ppdet_lite.hardware.strategy import choose_strategy
from ppdet_lite.loader import Loader
from ppdet_lite.logs import package_log
from ppdet_lite.machine import cores_of_this_rank, default_compute_threads, selected_gpu
from ppdet_lite.modeling import ops
from ppdet_lite.paddle_api import preserve_paddle_rng, set_num_threads, use_dynamic_mode
from ppdet_lite.process import ignore_warning, preserve_python_rng, shared_context

logger = logging.getLogger(__name__)

_seeding = threading.RLock()


class Hardware:
    """The device that a Trainer runs on, with its threads, ranks and precision."""

    def __init__(self, settings: Settings, config: Config) -> None:
        self.device = choose_device(settings.device, config)
        self.on_gpu = self.device != "cpu"
        self.threads = settings.device.compute_threads or default_compute_threads()
        self.workers = worker_count(settings.device, self.on_gpu)
        with self.in_use():
            self.strategy = choose_strategy(settings.device, self.on_gpu)
            self.set_precision(settings.amp)

    def set_precision(self, settings: AmpSettings) -> None:
        if self.on_gpu:
            card = paddle.device.cuda.get_device_properties(self.device)
            settings = for_card(settings, card.name, (card.major, card.minor))
        self.precision = Precision(settings, self.on_gpu)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Run on this device, from any thread, then restore the global state. Also a decorator."""
        use_dynamic_mode()
        with package_log(), _preserve_paddle_state():
            if paddle.get_device() != self.device:
                paddle.set_device(self.device)
            use_threads(self.threads)
            yield

    def loader(self, reader: Any, dataset: Dataset, seed: int = 0) -> Loader:
        """A loader of this rank's shard of a data set."""
        rank, world_size = self.strategy.rank, self.strategy.world_size
        return reader(dataset, self.workers, seed=seed, rank=rank, world_size=world_size)


@shared_context
def _preserve_paddle_state() -> Iterator[None]:
    device = paddle.get_device()
    threads = max((library["num_threads"] for library in _openmp().info()), default=1)
    spins = {lib.dynlib: lib.dynlib.kmp_get_blocktime() for lib in _openmp().lib_controllers}
    with ignore_warning("When training, we now always track global mean"):
        yield
    for library, milliseconds in spins.items():
        library.kmp_set_blocktime(milliseconds)
    set_num_threads(threads)
    if paddle.get_device() != device:
        paddle.set_device(device)


@cache
def _openmp() -> ThreadpoolController:
    """Paddle can set its number of threads, but cannot report it."""
    return ThreadpoolController().select(prefix="libiomp")


def gpu_count() -> int:
    return paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0


def choose_device(settings: DeviceSettings, config: Config) -> str:
    """Without a GPU, `use_gpu: true` in a file falls back on the CPU. An override is refused."""
    if settings.use_gpu is False:
        return "cpu"
    if gpu_count() > 0:
        if (settings.gpu_id or 0) >= gpu_count():
            raise ConfigError(
                f"there is no GPU {settings.gpu_id}: Paddle finds {gpu_count()}, counted from 0.",
                where=config.origin("gpu_id"),
            )
        require_working_gpu(gpu := selected_gpu(settings.gpu_id or 0))
        return f"gpu:{gpu}"
    explanation = explain_unused_gpu()
    if settings.use_gpu and config.is_overridden("use_gpu"):
        raise ConfigError(
            f"use_gpu is true, but Paddle finds no GPU. {explanation or NO_CARD}\n"
            "To use the CPU, pass -o use_gpu=false.",
            where=config.origin("use_gpu"),
        )
    if explanation:
        logger.warning("Paddle finds no GPU, so the CPU is used. %s", explanation)
    elif settings.use_gpu:
        logger.warning("use_gpu is true, but Paddle finds no GPU. Using the CPU.")
    return "cpu"


def use_threads(count: int) -> None:
    set_num_threads(count)
    ops.set_threads(count)
    for library in _openmp().lib_controllers:
        # After each of MKL's calls its threads spin, by default for 200 ms, on the kernels' cores.
        library.dynlib.kmp_set_blocktime(1)


def worker_count(settings: DeviceSettings, on_gpu: bool) -> int:
    """With a GPU the loader may have most of the cores. Without one, the model needs them."""
    if settings.worker_num is not None:
        return settings.worker_num
    cores = cores_of_this_rank()
    return max(1, min(8, cores - 1 if on_gpu else cores // 4))


@shared_context
def preserve_rng() -> Iterator[None]:
    """Restore the global random generators of Python, NumPy and Paddle on exit."""
    with preserve_python_rng(), preserve_paddle_rng():
        yield


@contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Seed every global random generator from `key`, so that checkpoints need no random state.

    Runs in other threads wait, since they would draw from the same generators.
    """
    seed = int(np.random.SeedSequence(key).generate_state(1)[0] >> 1)
    with _seeding, preserve_rng():
        paddle.seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        yield
