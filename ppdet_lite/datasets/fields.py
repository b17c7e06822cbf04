"""Parse single values of label files: numbers, flags, sizes and ids, in any usual form."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST = 2.0**53
_LARGEST_ID = 2**63 - 2**32  # ids that are text are numbered after it, in an int64
_FLAGS = {"": False, "false": False, "no": False, "unspecified": False, "true": True, "yes": True}


class FieldError(ValueError):
    """A value is missing or invalid. The reader adds the file and the record to the message."""


def is_empty(value: Any) -> bool:
    """Whether a field has no value. 0 and false are values."""
    return value is None or (type(value) in (list, dict, str) and not value)


def number(value: Any, name: str) -> float:
    """A finite number, which may be written as text."""
    if value is None:
        raise FieldError(f"'{name}' is missing")
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) < LARGEST:
        raise FieldError(f"'{name}' must be a number, not {reprlib.repr(value)}")
    return result


def point_pairs(value: Any) -> NDArray[np.float64]:
    """[points, 2], from a list of [x, y]."""
    is_list = isinstance(value, list) and value
    if not is_list or not all(isinstance(point, list) and len(point) == 2 for point in value):
        raise FieldError(f"'points' must be pairs of x and y, not {reprlib.repr(value)}")
    return np.array([[number(x, "x"), number(y, "y")] for x, y in value])


def flag(value: Any, name: str) -> bool:
    """0 or 1, false or true. A missing flag is false."""
    if value is None or value in (0, 1):
        return bool(value)
    word = str(value).strip().lower()
    return _FLAGS[word] if word in _FLAGS else number(value, name) != 0


def image_size(height: Any, width: Any) -> tuple[int, int]:
    """Height and width in whole pixels. A missing one is 0."""
    rows, columns = number(height or 0, "height"), number(width or 0, "width")
    return max(round(rows), 0), max(round(columns), 0)


def identifier(value: Any, name: str) -> int | str:
    """An id. 7, 7.0 and "7" are the same id. Any other text, such as "007", stays text."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return value if abs(value) < _LARGEST_ID else str(value)
    if not isinstance(value, str) or not (text := value.strip()):
        problem = "is missing" if value is None else f"cannot be {reprlib.repr(value)}"
        raise FieldError(f"'{name}' {problem}")
    digits = text.removesuffix(".0")
    is_number = digits.removeprefix("-").isdecimal() and len(digits) < 19
    return int(digits) if is_number and str(int(digits)) == digits else text
