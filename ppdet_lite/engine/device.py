"""Choosing the device, and sharing the cores between computing and loading."""

from __future__ import annotations

import logging
import os
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from ppdet_lite.compat import cores_of_this_rank, default_compute_threads
from ppdet_lite.config.settings import DeviceSettings, Settings
from ppdet_lite.data import Loader
from ppdet_lite.datasets import Dataset
from ppdet_lite.engine.precision import Precision
from ppdet_lite.engine.strategy import Strategy, choose_strategy
from ppdet_lite.modeling import ops

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """What this process computes with."""

    on_gpu: bool
    strategy: Strategy
    precision: Precision
    workers: int

    @classmethod
    def set_up(cls, settings: Settings) -> Hardware:
        on_gpu = select_device(settings.device)
        use_threads(settings.device.compute_threads or default_compute_threads())
        strategy = choose_strategy(settings.device, on_gpu)
        return cls(
            on_gpu, strategy, Precision(settings.amp, on_gpu), worker_count(settings.device, on_gpu)
        )

    def loader(self, reader: Any, dataset: Dataset, seed: int = 0) -> Loader:
        """This rank's share of a data set."""
        rank, world_size = self.strategy.rank, self.strategy.world_size
        return reader(dataset, self.workers, seed=seed, rank=rank, world_size=world_size)


def gpu_count() -> int:
    return paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0


def select_device(settings: DeviceSettings) -> bool:
    """Set Paddle's device and say whether it is a GPU."""
    # Asked first because set_device("gpu") without one ends the process.
    on_gpu = settings.use_gpu is not False and gpu_count() > 0
    if settings.use_gpu and not on_gpu:
        logger.warning("use_gpu is true, but Paddle finds no GPU. Going on on the CPU.")
    index = os.environ.get("FLAGS_selected_gpus", "0").split(",")[0]  # noqa: SIM112
    paddle.set_device(f"gpu:{index}" if on_gpu else "cpu")
    return on_gpu


def use_threads(count: int) -> None:
    paddle.base.core.set_num_threads(count)
    ops.set_threads(count)


def worker_count(settings: DeviceSettings, on_gpu: bool) -> int:
    """A GPU leaves the cores to the loader. On a CPU the model needs most of them."""
    if settings.worker_num is not None:
        return settings.worker_num
    cores = cores_of_this_rank()
    return max(1, min(8, cores - 1 if on_gpu else cores // 4))


def seed_everything(*key: int) -> None:
    """Make every global generator a function of `key`, so that none has state to save."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0] >> 1)
    paddle.seed(seed)
    np.random.seed(seed)
    random.seed(seed)
