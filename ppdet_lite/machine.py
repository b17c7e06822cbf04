"""The CPU cores and threads that this process may use, and the launcher that started it."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

import cv2
import psutil

from ppdet_lite.process import is_alive, preserve_environ

_MAX_THREADS = 16


def _threads_from_environment() -> int | None:
    """OMP_NUM_THREADS, unless it is the 1 that importing Paddle, or its launcher, puts there."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    set_by_paddle = value == "1" and ("paddle" in sys.modules or "PADDLE_TRAINER_ID" in os.environ)
    return int(value) if value.isdigit() and int(value) > 0 and not set_by_paddle else None


USER_THREADS = _threads_from_environment()

# OpenCV's AVX-512 resampling rounds differently, so AVX2 keeps the pixels equal across machines.
# OpenCV reads the variable once, at its first use of IPP.
with preserve_environ("OPENCV_IPP"):
    os.environ.setdefault("OPENCV_IPP", "avx2")
    cv2.ipp.getIppVersion()


def _find_launcher() -> psutil.Process | None:
    """Paddle's launcher starts each rank, or the script around it, in a session of its own."""
    if os.name != "posix" or not {"PADDLE_LOG_DIR", "PADDLE_TRAINER_ID"} <= os.environ.keys():
        return None
    with suppress(psutil.Error):
        return psutil.Process(os.getsid(0)).parent()
    return None


_LAUNCHER = _find_launcher()


def launcher_has_ended() -> bool:
    """After SIGHUP or SIGKILL, Paddle's launcher ends without telling its ranks."""
    return _LAUNCHER is not None and not is_alive(_LAUNCHER)


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    import loky  # late, since it renames the process's semaphores, as scikit-learn's copy does

    return loky.cpu_count()


def cores_of_this_rank() -> int:
    return max(1, usable_cores() // int(os.environ.get("PADDLE_LOCAL_SIZE", "1")))


def default_compute_threads() -> int:
    """One thread per core. Above four cores, hyper-threads slow training and are left out."""
    physical = max(psutil.cpu_count(logical=False) or 0, 4)
    return USER_THREADS or min(cores_of_this_rank(), physical, _MAX_THREADS)


def prefer_fast_blas() -> None:
    """Paddle's MKL takes a generic path on AMD unless told, before its first call, to use AVX2."""
    with suppress(OSError):
        processor = Path("/proc/cpuinfo").read_text()[:8192]
        if "AuthenticAMD" in processor and " avx2 " in processor:
            os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")
