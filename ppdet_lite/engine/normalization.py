"""Batch normalisation's running statistics, which a forward pass changes behind the optimizer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor, nn

from ppdet_lite.paddle_api import use_global_stats

BATCH_NORMS = (nn.BatchNorm, nn.BatchNorm1D, nn.BatchNorm2D, nn.BatchNorm3D, nn.SyncBatchNorm)


def _learns_statistics(layer: Any) -> bool:
    return isinstance(layer, BATCH_NORMS) and not use_global_stats(layer)


def running_statistics(model: nn.Layer) -> list[Tensor]:
    layers = filter(_learns_statistics, model.sublayers())
    return [tensor for layer in layers for tensor in (layer._mean, layer._variance)]


def join(vectors: Sequence[Tensor]) -> Tensor:
    """A copy of many vectors in one operation."""
    return paddle.concat(list(vectors)) if vectors else paddle.zeros([1])


def assign(vectors: Sequence[Any], joined: Tensor) -> None:
    """Undo `join`."""
    start = 0
    for vector in vectors:
        vector.copy_(joined[start : start + vector.shape[0]].clone(), False)
        start += vector.shape[0]


def convert_to_sync_norm(model: nn.Layer) -> None:
    """Paddle's own conversion of a whole model would thaw the layers that are frozen."""
    for parent in model.sublayers(include_self=True):
        for name, layer in list(parent.named_children()):
            if _learns_statistics(layer) and not isinstance(layer, nn.SyncBatchNorm):
                parent.add_sublayer(name, nn.SyncBatchNorm.convert_sync_batchnorm(layer))
