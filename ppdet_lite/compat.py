"""What differs between machines and between Paddle's versions. Importing this needs no Paddle."""

from __future__ import annotations

import logging
import math
import os
import sys
import tempfile
import threading
import warnings
import zlib  # noqa: F401  Paddle 2.6 exports zlib symbols that crash Python's if loaded first.
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import cv2
import psutil

from ppdet_lite.errors import import_extra
from ppdet_lite.process import generators_kept, is_alive, signal_handlers_kept, variables_kept

_MOST_USEFUL_THREADS = 16


def _threads_from_environment() -> int | None:
    """OMP_NUM_THREADS, unless it is the 1 that importing Paddle, or its launcher, puts there."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    set_by_paddle = value == "1" and ("paddle" in sys.modules or "PADDLE_TRAINER_ID" in os.environ)
    return int(value) if value.isdigit() and int(value) > 0 and not set_by_paddle else None


_USERS_THREADS = _threads_from_environment()

# OpenCV's AVX-512 resampling rounds differently. With this, a run that moves to another machine
# sees the same pixels. OpenCV reads the variable once, at its first use of IPP.
with variables_kept("OPENCV_IPP"):
    os.environ.setdefault("OPENCV_IPP", "avx2")
    cv2.ipp.getIppVersion()

_loading = threading.RLock()
_dynamic_mode_guards: list[object] = []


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


def load_paddle() -> ModuleType:
    """Import Paddle with this machine's fast paths on and its known faults fixed."""
    with _loading:
        return _load_paddle()


@cache
def _load_paddle() -> ModuleType:
    prefer_fast_blas()
    with _import_effects_undone():
        is_first = "paddle" not in sys.modules
        paddle = import_extra("paddle", "cpu")
        if is_first:  # OpenMP must start while Paddle's OMP_NUM_THREADS is still set
            paddle.base.core.set_num_threads(_USERS_THREADS or 1)
    _keep_dynamic_mode(paddle)
    # GradScaler calls float() on a tensor of shape [1], which NumPy 2.4 refuses.
    paddle.Tensor.__float__ = lambda tensor: float(tensor.item())
    # Paddle would write its generated code under ~/.cache, which may be read-only.
    paddle.jit.dy2static.utils.get_temp_dir = cache(partial(tempfile.mkdtemp, prefix="to_static_"))
    return paddle


@contextmanager
def _import_effects_undone() -> Iterator[None]:
    """Importing Paddle takes over SIGTERM and the root logger, and sets OMP_NUM_THREADS."""
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    variables = variables_kept("OMP_NUM_THREADS", "CUSTOM_DEVICE_ROOT")
    with signal_handlers_kept(), generators_kept(), variables, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No ccache found")
        yield
    root.handlers = handlers
    root.setLevel(level)


def load_visualdl() -> None:
    """Its import ends by writing settings under the home folder, which only its server reads."""
    try:
        import visualdl
    except OSError:
        vars(sys.modules["visualdl.utils.dir"])["init_vdl_config"] = lambda: None
        import visualdl  # noqa: F401


def use_dynamic_mode() -> None:
    """A thread that first meets Paddle while another one exports starts in static mode."""
    paddle = load_paddle()
    if not paddle.in_dynamic_mode():
        paddle.disable_static()
        _keep_dynamic_mode(paddle)


def _keep_dynamic_mode(paddle: ModuleType) -> None:
    """The mode's guard is thread-local: collected with its thread, it ends the mode for all."""
    _dynamic_mode_guards.append(
        paddle.base.framework.global_var._functional_dygraph_context_manager
    )
