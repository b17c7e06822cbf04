"""The element-wise work of an optimizer and an EMA, on many CPU tensors in one kernel.

Paddle's operators would first copy the tensors into one vector, and use a single thread.
"""

import math
from collections.abc import Sequence

import numpy as np
from paddle import Tensor

from ppdet_lite.modeling.ops import native

_PIECE = 1 << 14  # floats of a task
_OPERANDS = 4
_FLOAT = 4  # bytes


def accepts(tensors: Sequence[Tensor]) -> bool:
    """Whether the functions below can work on these tensors, in place."""
    return native.accepts(*tensors) and all(t.is_dense() and t.is_contiguous() for t in tensors)


def norm(tensors: Sequence[Tensor]) -> Tensor:
    """The Euclidean norm of all their elements."""
    pieces, count = _pieces(_sizes(tensors), _addresses(tensors))
    squares = native.empty([count])
    native.call("squares_of_each", pieces, count, squares)
    return squares.sum().sqrt()


def scale(tensors: Sequence[Tensor], factor: float) -> None:
    native.call("scale_each", *_pieces(_sizes(tensors), _addresses(tensors)), factor)


def lerp(vector: Tensor, targets: Sequence[Tensor], weight: float) -> None:
    """`vector += (concatenated targets - vector) * weight`."""
    sizes = _sizes(targets)
    if vector.shape != [sizes.sum()]:
        raise ValueError(f"{sizes.sum()} values do not fit a vector of shape {vector.shape}.")
    starts = vector.data_ptr() + _FLOAT * (sizes.cumsum() - sizes)
    native.call("approach_each", *_pieces(sizes, starts, _addresses(targets)), weight)


def adam(
    operands: Sequence[Sequence[Tensor]],
    powers: Sequence[Sequence[Tensor]],
    betas: Sequence[float],
    rate: float,
    epsilon: float,
    decay: float,
) -> None:
    """AdamW's update. `operands` are the parameters, their gradients, and their two moments.

    `powers` are each parameter's powers of the two betas, and must be the same for all.
    """
    first, second = (1 - tensors[0].numpy().item() for tensors in powers)
    pieces = _pieces(_sizes(operands[0]), *map(_addresses, operands))
    root = math.sqrt(second)
    betas = list(map(float, betas))
    native.call("adam_each", *pieces, rate * root / first, *betas, epsilon * root, 1 - rate * decay)
    for tensors, beta in zip(powers, betas, strict=True):
        scale(tensors, beta)


def _sizes(tensors: Sequence[Tensor]) -> np.ndarray:
    return np.array([math.prod(tensor.shape) for tensor in tensors], np.intp)


def _addresses(tensors: Sequence[Tensor]) -> np.ndarray:
    return np.array([tensor.data_ptr() for tensor in tensors], np.intp)


def _pieces(sizes: np.ndarray, *addresses: np.ndarray) -> tuple[bytes, int]:
    """The `Piece`s of kernels/updates.c, and their number."""
    counts = -(-sizes // _PIECE)
    owners = np.repeat(np.arange(len(sizes)), counts)
    starts = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * _PIECE
    table = np.zeros((len(owners), 1 + _OPERANDS), np.intp)
    table[:, 0] = np.minimum(sizes[owners] - starts, _PIECE)
    for column, address in enumerate(addresses, start=1):
        table[:, column] = address[owners] + _FLOAT * starts
    return table.tobytes(), len(table)
