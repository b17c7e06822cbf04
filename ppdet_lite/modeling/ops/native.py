"""Loading and calling the compiled CPU kernels (kernels/*.c)."""

import ctypes
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_lite import paddle_api
from ppdet_lite.modeling.ops.shape import Shape

logger = logging.getLogger(__name__)

_FOLDER = Path(__file__).parent / "kernels"
_INTERFACE_VERSION = 5
_BY_LANES = {4: "portable", 8: "avx2", 16: "avx512"}
_HUGE_FLOATS = 1 << 20  # from here on, huge pages spare most page faults
_SWITCH = "PPDET_LITE_NO_KERNELS"
_REMEDY = "reinstall with gcc or clang present (in a checkout: python setup.py build_ext --inplace)"

_is_suspended = ContextVar("is_suspended", default=False)


class _Kernels(NamedTuple):
    library: ctypes.CDLL | None
    description: str


def _open(name: str) -> ctypes.CDLL:
    path = _FOLDER / f"{name}{EXTENSION_SUFFIXES[0]}"
    if not path.is_file():
        raise OSError("they were not compiled")
    library = ctypes.CDLL(str(path))
    if library.interface_version() != _INTERFACE_VERSION:
        raise OSError("they were compiled from another version")
    return library


@cache
def _kernels() -> _Kernels:
    if os.environ.get(_SWITCH, "0") not in ("", "0"):
        return _Kernels(None, f"{_SWITCH} is set")
    try:
        portable = _open("portable")
        name = _BY_LANES[portable.processor_lanes()]
        if name == "avx512" and not np.allclose(_sample(_open(name)), _sample(portable), atol=1e-3):
            logger.warning("The kernels for AVX-512 give wrong results here. Using those for AVX2.")
            name = "avx2"
        return _Kernels(_open(name), name)
    except OSError as error:
        return _Kernels(None, f"{error}; {_REMEDY}")


def _sample(library: ctypes.CDLL) -> NDArray[np.float32]:
    """A small convolution, which runs every line that is particular to an instruction set."""
    shape = Shape(batch=2, channels=19, height=17, width=13, filters=70, size=3, stride=1, groups=1)
    x, weight = np.random.default_rng(0).standard_normal((2, 1 << 14), dtype=np.float32)
    y, silu = np.zeros(shape.output, np.float32), 6
    library.convolution_forward(shape.for_c(), x.ctypes, weight.ctypes, None, None, y.ctypes, silu)
    return y


def kernel_status() -> str:
    """One line that says whether the CPU kernels are in use, and if not, why."""
    library, description = _kernels()
    if library is None:
        return f"off: {description}"
    return f"on: {description}, {threads()} thread{'' if threads() == 1 else 's'}"


def set_threads(count: int) -> None:
    """Set the kernels' number of threads (initially 1). It changes the gradients' last bits."""
    library = _kernels().library
    if library is not None:
        library.set_threads(count)


def threads() -> int | None:
    """The kernels' number of threads, or None if they are off."""
    library = _kernels().library
    return None if library is None else library.get_threads()


@contextmanager
def without_kernels() -> Iterator[None]:
    """Inside, the CPU runs Paddle's own operators, as a GPU does."""
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)


def accepts(*tensors: Tensor | None) -> bool:
    """Whether the kernels can run on these tensors: eager, float32, on the CPU, not empty."""
    if not paddle.in_dynamic_mode():
        return False
    for tensor in tensors:
        if tensor is not None and not (
            tensor.place.is_cpu_place() and tensor.dtype == paddle.float32 and 0 not in tensor.shape
        ):
            return False
    return _kernels().library is not None and not _is_suspended.get()


def apply(layer: type[PyLayer], *arguments: Any) -> Tensor:
    """`layer.apply`, but a second backward pass raises, where Paddle would crash."""
    y = layer.apply(*arguments)
    if not y.stop_gradient:
        paddle_api.register_grad_hook(y, partial(_refuse_second_pass, count()))
    return y


def _refuse_second_pass(passes: Iterator[int], gradient: Tensor) -> Tensor:
    if next(passes):
        raise RuntimeError(f"To go backward through one graph twice, set {_SWITCH}=1.")
    return gradient


def empty(shape: Sequence[int]) -> Tensor:
    """An uninitialised output on the CPU, whatever the current device is."""
    memory, tensor = _tuned_memory(), paddle_api.empty_on_cpu(shape)
    if (floats := math.prod(shape)) >= _HUGE_FLOATS:
        memory.prefer_huge_pages(_to_c(tensor), ctypes.c_size_t(floats))
    return tensor


@cache
def _tuned_memory() -> ctypes.CDLL:
    """Paddle allocates with malloc. Pages that it returns must be faulted in again each step."""
    library = _open("portable")
    library.keep_freed_memory()
    return library


def gradient_for(tensor: Tensor | None) -> Tensor | None:
    """An uninitialised gradient for `tensor`, or None if it needs none."""
    return None if tensor is None or tensor.stop_gradient else empty(tensor.shape)


def needed_gradients(
    inputs: Sequence[Tensor | None], gradients: Sequence[Tensor | None]
) -> tuple[Any, ...]:
    """What a backward pass returns: an entry for each input tensor, None if it needs none."""
    pairs = zip(inputs, gradients, strict=True)
    return tuple(None if x.stop_gradient else dx for x, dx in pairs if x is not None)


def call(name: str, *arguments: Tensor | bytes | int | float | None) -> None:
    """Run a kernel. Tensors are passed as pointers, and None as NULL."""
    contiguous = [a.contiguous() if isinstance(a, Tensor) else a for a in arguments]
    if getattr(_kernels().library, name)(*map(_to_c, contiguous)):
        raise MemoryError(f"no memory left for {name}")


def typed(name: str, *types: Any) -> Callable[..., int]:
    """A kernel that takes addresses as integers. That spares the conversions of `call`."""
    library = _kernels().library
    assert library is not None
    return ctypes.CFUNCTYPE(ctypes.c_int, *types)((name, library))


def size(name: str, *arguments: bytes) -> int:
    """The result of a function that counts floats."""
    function = getattr(_kernels().library, name)
    function.restype = ctypes.c_ssize_t
    return function(*arguments)


def _to_c(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    return ctypes.c_float(argument) if isinstance(argument, float) else argument
