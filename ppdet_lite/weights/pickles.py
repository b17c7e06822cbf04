"""Pickles of plain data and arrays. Reading runs no code, and writing is deterministic."""

from __future__ import annotations

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import WeightsError
from ppdet_lite.weights.pickle_limits import check_pickle_limits

_FOREIGN_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as PyTorch writes",
    b"\x1f\x8b": "a gzip archive",
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    b"<!doctype": "a web page",
    b"<html": "a web page",
}


def read_pickle(path: str | Path) -> Any:
    """Read a pickle of dicts, lists, scalars and arrays. Refuse one that holds anything else."""
    try:
        with Path(path).open("rb") as file:
            return load_pickle(file, path)
    except OSError as cause:
        raise WeightsError(f"{path} cannot be read: {cause.strerror}. Check the path.") from None


def load_pickle(file: BinaryIO, name: str | Path) -> Any:
    """Like `read_pickle`, from the current position of an open file. `name` is for messages."""
    position = file.tell()
    head = file.read(64).lstrip().lower()
    file.seek(position)
    if not head:
        raise WeightsError(f"{name} is empty. Copy or download it again.")
    for start, kind in _FOREIGN_FORMATS.items():
        if head.startswith(start.lower()):
            raise WeightsError(f"{name} is {kind}, not a file that Paddle saved.")
    try:
        check_pickle_limits(file)
        file.seek(position)
        return _unwrap_arrays(_SafeUnpickler(file, encoding="latin1").load())
    except _NotDataError as error:
        raise WeightsError(
            f"{name} holds {error}, which is not plain data, and loading it could run code. "
            "Use a file that holds only arrays, as `paddle.save(model.state_dict(), ...)` writes."
        ) from None
    except OSError:
        raise
    except Exception as cause:  # damaged bytes can make the unpickler raise nearly anything
        raise WeightsError(
            f"{name} is cut short, damaged, or not a file that Paddle saved ({cause!r:.200}). "
            "Copy or download it again."
        ) from None


def write_pickle(file: BinaryIO, value: Any) -> None:
    """Write plain data and arrays for both NumPy 1 and 2. Equal values give equal bytes."""
    pickler = _Pickler(file, protocol=4)
    pickler.fast = True  # the memo would make the bytes depend on which objects are shared
    pickler.dump(value)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Avoid NumPy's own reducers: they name a private module that NumPy 2 renamed."""
        if isinstance(value, np.ndarray):
            return np.ndarray, ((0,),), (1, value.shape, value.dtype, False, value.tobytes())
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        return NotImplemented


class _NotDataError(Exception):
    """The pickle holds something other than plain data. The message says what."""


class _SafeDtype:
    """Replaces `numpy.dtype`, whose object types would let a file forge pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufcSU":
            raise _NotDataError(f"an array of type '{self.dtype}'")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayPlaceholder:
    """A placeholder for `numpy.ndarray` until the whole file is read."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.array = _from_buffer(data, dtype, shape, "F" if fortran else "C")


def _from_buffer(data: Any, dtype: _SafeDtype, shape: Any, order: Any = "C") -> NDArray[Any]:
    if isinstance(data, str):  # written by Python 2
        data = data.encode("latin1")
    array = np.frombuffer(data, dtype.dtype).reshape(shape, order=order)
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _dense_tensor(expression: str, names: dict[str, Any]) -> Any:
    """Paddle pickles a DenseTensor as `eval("data", {"data": array})`."""
    if expression != "data":
        raise _NotDataError("a call of 'eval'")
    return names["data"]


_ALLOWED: dict[str, Any] = {
    "numpy.dtype": _SafeDtype,
    "numpy.ndarray": _ArrayPlaceholder,
    "numpy.core.multiarray._reconstruct": _ArrayPlaceholder,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, ()).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _encoding: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.eval": _dense_tensor,
    **{f"builtins.{kind.__name__}": kind for kind in (tuple, bool, int, float, str)},
}


class _SafeUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        canonical = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if (allowed := _ALLOWED.get(f"{canonical}.{name}")) is None:
            raise _NotDataError(repr(f"{module}.{name}"))
        # A new function each time, so that a file cannot set attributes on a shared object.
        return lambda *arguments: allowed(*arguments)


def _unwrap_arrays(value: Any) -> Any:
    if isinstance(value, _ArrayPlaceholder):
        return value.array
    if isinstance(value, dict):
        return {key: _unwrap_arrays(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_unwrap_arrays(item) for item in value)
    return value
