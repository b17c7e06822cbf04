"""Paddle's modulated deformable convolution from standard ONNX operators."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from ppdet_lite.export.onnx.builder import Builder

_SIDE = 3  # of the kernel, in every model
_POINTS = _SIDE * _SIDE


def deformable_conv(
    op: Builder, x: str, offsets: str, weight: str, mask: str, **settings: Any
) -> list[str]:
    """Samples the input at each point of the kernel, and then convolves with a 1x1 kernel.

    `offsets` [B, 18, H, W] are each point's y and x, and `mask` [B, 9, H, W] their weights.
    """
    out_size = op("Shape", mask, start=2)
    offsets = op("Reshape", offsets, op("Concat", [0, _POINTS, 2], out_size, axis=0))
    grid = [_positions(op, x, offsets, axis, settings) for axis in (1, 0)]
    rows = op("Concat", [0, -1], op("Shape", mask, start=3), [2], axis=0)
    sampled = op("GridSample", x, op("Reshape", op("Concat", *grid, axis=4), rows))
    sampled = op("Reshape", sampled, op("Concat", [0, 0, _POINTS], out_size, axis=0))
    weighted = op("Mul", sampled, op("Unsqueeze", mask, [1]))
    columns = op("Reshape", weighted, op("Concat", [0, -1], out_size, axis=0))
    kernel = op("Reshape", weight, [0, -1, 1, 1])
    return [op("Conv", columns, kernel, group=settings["groups"], kernel_shape=[1, 1])]


def _positions(op: Builder, x: str, offsets: str, axis: int, settings: dict[str, Any]) -> str:
    """[B, 9, H, W, 1]: where to sample along y (0) or x (1), from -1 to 1 across the input."""
    stride, padding, dilation = (
        settings[key][axis]["D"] for key in ("strides", "paddings", "dilations")
    )
    side, out_side = (
        op("Cast", op("Gather", op("Shape", one), axis - 2), to=TensorProto.FLOAT)
        for one in (x, offsets)
    )
    starts = op("Mul", op("Range", 0.0, out_side, 1.0), float(stride))
    centers = [[[divmod(n, _SIDE)[axis] * dilation - padding + 0.5]] for n in range(_POINTS)]
    regular = op("Add", op("Unsqueeze", starts, [1 - axis]), centers)
    pixels = op("Add", op("Gather", offsets, axis, axis=2), regular)
    return op("Unsqueeze", op("Sub", op("Mul", pixels, op("Div", 2.0, side)), 1.0), [4])
