"""What differs between machines and between Paddle's versions. Importing this needs no Paddle."""

from __future__ import annotations

import logging
import math
import os
import sys
import warnings
import zlib  # noqa: F401  Paddle 2.6 exports zlib symbols that crash Python's if loaded first.
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from ppdet_lite.errors import import_extra

_MOST_USEFUL_THREADS = 16


def _threads_from_environment() -> int | None:
    """OMP_NUM_THREADS, unless it is the 1 that importing Paddle, or its launcher, puts there."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    set_by_paddle = value == "1" and ("paddle" in sys.modules or "PADDLE_TRAINER_ID" in os.environ)
    return int(value) if value.isdigit() and int(value) > 0 and not set_by_paddle else None


_USERS_THREADS = _threads_from_environment()

# OpenCV's AVX-512 resampling rounds differently. With this, a run that moves to another machine
# sees the same pixels. It counts if set before OpenCV first resizes.
os.environ.setdefault("OPENCV_IPP", "avx2")


def usable_cores() -> int:
    """The cores that this process may use, after its affinity and its container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(1, min(cores, _quota_in_cores() or cores))


def _quota_in_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        words = [word for name in files for word in _read_if_there(cgroup / name).split()]
        if len(words) == 2 and words[0].isdigit():
            return math.ceil(int(words[0]) / int(words[1]))
    return None


def _read_if_there(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def cores_of_this_rank() -> int:
    return max(1, usable_cores() // int(os.environ.get("PADDLE_LOCAL_SIZE", "1")))


def default_compute_threads() -> int:
    """A thread a core, leaving out hyper-threads on machines large enough for them to hurt."""
    physical = max(psutil.cpu_count(logical=False) or 0, 4)
    return _USERS_THREADS or min(cores_of_this_rank(), physical, _MOST_USEFUL_THREADS)


def prefer_fast_blas() -> None:
    """Paddle's MKL takes a generic path on AMD unless told, before its first call, to use AVX2."""
    processor = _read_if_there(Path("/proc/cpuinfo"))[:8192]
    if "AuthenticAMD" in processor and " avx2 " in processor:
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")


def is_paddle_2() -> bool:
    return load_paddle().__version__.startswith("2.")


def distribute_fpn_proposals(boxes: Any, counts: Any, *levels: int) -> Any:
    """Paddle 2's fails on an image with no regions, so those are left out and put back."""
    paddle = load_paddle()
    distribute = paddle.vision.ops.distribute_fpn_proposals
    if not (is_paddle_2() and paddle.in_dynamic_mode()):
        return distribute(boxes, *levels, rois_num=counts)
    present = paddle.nonzero(counts).reshape([-1])
    parts, restoring, found = distribute(boxes, *levels, rois_num=counts[present])
    return parts, restoring, [paddle.scatter(counts, present, one) for one in found]


def tell_scaler(scaler: object, overflowed: bool) -> None:
    """Set the flag that `GradScaler.update` reads. Paddle 2 spells its name with a slip."""
    [flag] = {"_cache_found_inf", "_cache_founf_inf"} & vars(scaler).keys()
    setattr(scaler, flag, overflowed)


@cache
def load_paddle() -> ModuleType:
    """Import Paddle with this machine's fast paths on and its known faults mended."""
    prefer_fast_blas()
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No ccache found")
        paddle = import_extra("paddle", "cpu")
    root.handlers = handlers  # Paddle takes the root logger, which is the application's
    root.setLevel(level)
    warnings.filterwarnings("ignore", "When training, we now always track global mean")
    # GradScaler calls float() on a tensor of shape [1], which NumPy 2.4 refuses.
    paddle.Tensor.__float__ = lambda tensor: float(tensor.item())
    return paddle
