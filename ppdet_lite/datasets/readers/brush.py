"""Decode the masks of Label Studio's brush: RGBA pixels, run-length encoded as a stream of bits."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from ppdet_lite.columns.masks import Rle, encode_mask
from ppdet_lite.datasets.fields import FieldError
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.reading import MAX_PIXELS

_OPAQUE = 128  # a stroke's edge fades out


def decode_brush(packed: Any, size: Size) -> Rle:
    try:
        alpha = _unpack(bytes(list(packed)), 4 * size[0] * size[1])[3::4]
    except (TypeError, ValueError):
        raise FieldError(f"'rle' is not a brush mask of {size[1]} x {size[0]} pixels") from None
    pixels = np.frombuffer(alpha, np.uint8).reshape(size)
    return encode_mask(pixels >= min(_OPAQUE, max(int(pixels.max()), 1)), *size)


def _unpack(packed: bytes, length: int) -> bytearray:
    """A header gives the widths of the fields. Each run repeats one value, or lists its values."""
    bits = io.StringIO("".join(f"{byte:08b}" for byte in packed))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    if not take(32) == length <= 4 * MAX_PIXELS:
        raise ValueError
    value_bits, length_bits = take(5) + 1, [take(4) + 1 for _ in range(4)]
    values = bytearray()
    while len(values) < length:
        repeats, count = take(1), take(length_bits[take(2)]) + 1
        if repeats:
            values += bytes([take(value_bits)]) * count
        else:
            values += bytes(take(value_bits) for _ in range(count))
    return values[:length]
