"""Loading Paddle, its private API, and what differs between its versions."""

from __future__ import annotations

import logging
import sys
import tempfile
import threading
import warnings
import zlib  # noqa: F401  Paddle 2.6 exports zlib symbols that crash Python's if loaded first.
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

from ppdet_lite.errors import import_extra
from ppdet_lite.machine import USERS_THREADS, prefer_fast_blas
from ppdet_lite.process import generators_kept, signal_handlers_kept, variables_kept

_loading = threading.RLock()
_dynamic_mode_guards: list[object] = []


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
            paddle.base.core.set_num_threads(USERS_THREADS or 1)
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
