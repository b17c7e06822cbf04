"""Refuse a small pickle that would take much time or memory to read, before it is read."""

from __future__ import annotations

import pickletools
from dataclasses import dataclass
from typing import Any, BinaryIO

_MAX_DEPTH = 100
_MAX_REPEATS = 8  # of the file's bytes, by references to shared values
_SPARE_BYTES = 1 << 20
_MARK = pickletools.markobject
_FILLING = {"APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD"}


@dataclass
class _Value:
    size: int = 1  # with each shared value written out
    depth: int = 0
    is_shared: bool = False


def check_pickle_limits(file: BinaryIO) -> None:
    """Follow the opcodes, keeping only sizes and depths. Raises ValueError or LookupError."""
    stack: list[_Value] = []
    marks: list[int] = []
    memo: dict[Any, _Value] = {}
    start, repeated = file.tell(), 0
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.name == "MARK":
            marks.append(len(stack))
        elif opcode.name == "MEMOIZE" or opcode.name.endswith("PUT"):
            index: Any = len(memo) if argument is None else argument
            if index > len(memo) + 1:  # the unpickler would allocate all entries up to it
                raise ValueError("a shared value has a wrong number")
            memo[index] = stack[-1]
        elif opcode.name == "DUP" or opcode.name.endswith("GET"):
            stack.append(stack[-1] if argument is None else memo[argument])
            stack[-1].is_shared = True
            repeated += stack[-1].size
            if repeated > _MAX_REPEATS * (file.tell() - start) + _SPARE_BYTES:
                raise ValueError("it repeats its values too often")
        else:
            has_mark = _MARK in (taken := opcode.stack_before)
            first = marks.pop() - taken.index(_MARK) if has_mark else len(stack) - len(taken)
            parts = stack[first:]
            value = parts.pop(0) if opcode.name in _FILLING else _Value()
            value.size += sum(part.size for part in parts)
            value.size += len(argument) if isinstance(argument, bytes | bytearray | str) else 0
            value.depth = max([value.depth, *(part.depth + 1 for part in parts)])
            if value.is_shared or value.depth > _MAX_DEPTH:
                raise ValueError("its values are nested too deeply")
            stack[first:] = [value] * len(opcode.stack_after)
