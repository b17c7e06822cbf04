"""Sequences that keep all their items in one buffer.

Reading a Python object writes its reference count, so a forked worker would slowly copy labels
that were kept as lists and dicts. Buffers stay shared.
"""

from __future__ import annotations

import pickle
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.fields import FieldError, is_empty
from ppdet_lite.structures import Column

_FLOAT = np.dtype(np.float64)


class _Buffer:
    def __init__(self) -> None:
        self._bytes, self._offsets = bytearray(), array("q", [0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _append(self, item: bytes | bytearray) -> None:
        self._bytes += item
        self._offsets.append(len(self._bytes))

    def _item(self, row: int) -> bytearray:
        return self._bytes[self._offsets[row] : self._offsets[row + 1]]


class PackedStrings(_Buffer):
    def __init__(self, strings: Iterable[str] = ()) -> None:
        super().__init__()
        for string in strings:
            self.append(string)

    def append(self, string: str) -> None:
        self._append(string.encode(errors="surrogatepass"))

    def __getitem__(self, row: int) -> str:
        return self._item(row).decode(errors="surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return (self[row] for row in range(len(self)))


class PackedColumn(_Buffer):
    """One column's value for each object of a table. Objects may have none."""

    def __init__(self, name: str, column_type: type[Column]) -> None:
        super().__init__()
        self.type, self.key = column_type, column_type.key_in_labels(name)
        self.first_missing = ""  # the file and record of the first object that has no value
        self._example: Any = None  # the first value

    @property
    def has_values(self) -> bool:
        return self._example is not None

    def missing_rows(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.diff(self._offsets) == 0)

    def append(self, field: Any, locate: Callable[[], str]) -> None:
        """Add a value in its JSON form. `locate` names the current file and record."""
        try:
            value = None if is_empty(field) else self.type.parse(field)
        except ValueError as error:
            raise FieldError(f"'{self.key}' {error}") from None
        if is_empty(value):
            self.first_missing = self.first_missing or locate()
            self._append(b"")
        else:
            self._check_shape(value)
            self._append(_pack(value))

    def extend(self, other: PackedColumn, rows: Iterable[int]) -> None:
        if other.has_values:
            self._check_shape(other._example)
        self.first_missing = self.first_missing or other.first_missing
        for row in rows:
            self._append(other._item(row))

    def select(self, rows: NDArray[np.intp], boxes: NDArray[np.float64]) -> Column:
        """A copy of these rows. `boxes` are the whole table's."""
        if not len(rows) and self.has_values:  # an empty column keeps the values' shape
            return self.type.of([self._example]).select(rows)
        items = ((row, self._item(row)) for row in rows.tolist())
        return self.type.of(
            [_unpack(item) if item else self.type.from_box(boxes[row]) for row, item in items]
        )

    def _check_shape(self, value: Any) -> None:
        if not self.has_values:
            self._example = value
        elif isinstance(value, np.ndarray) and value.shape != np.shape(self._example):
            try:
                self.type.of([self._example, value])
            except ValueError:
                raise FieldError(
                    f"'{self.key}' has the shape {list(value.shape)}, but that of earlier objects "
                    f"is {list(self._example.shape)}"
                ) from None


def _pack(value: Any) -> bytes:
    """Pickled arrays are large and slow, so an array or a list of them is stored as raw bytes."""
    is_list, raw = type(value) is list, []
    for one in value if is_list else [value]:
        if type(one) is not np.ndarray or one.dtype != _FLOAT:
            return pickle.dumps((is_list, None, value))
        raw.append((one.shape, one.tobytes()))
    return pickle.dumps((is_list, raw, None), protocol=3)  # the one with the least overhead


def _unpack(item: bytearray) -> Any:
    is_list, raw, value = pickle.loads(item)  # only what `_pack` wrote, never a file's bytes
    if raw is None:
        return value
    arrays = [np.ndarray(shape, _FLOAT, data).copy() for shape, data in raw]
    return arrays if is_list else arrays[0]
