"""Batch normalisation in training: copying its running statistics, and SyncBatchNorm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor, nn

from ppdet_lite.paddle_api import use_global_stats

BATCH_NORMS = (nn.BatchNorm, nn.BatchNorm1D, nn.BatchNorm2D, nn.BatchNorm3D, nn.SyncBatchNorm)


def _updates_statistics(layer: Any) -> bool:
    return isinstance(layer, BATCH_NORMS) and not use_global_stats(layer)


def running_statistics(model: nn.Layer) -> list[Tensor]:
    """The means and variances that a forward pass in training changes."""
    layers = filter(_updates_statistics, model.sublayers())
    return [tensor for layer in layers for tensor in (layer._mean, layer._variance)]


def concat(vectors: Sequence[Tensor]) -> Tensor:
    """Copy many vectors into one, in a single operation."""
    return paddle.concat(list(vectors)) if vectors else paddle.zeros([1])


def split_into(vectors: Sequence[Any], joined: Tensor) -> None:
    """Copy the result of `concat` back into the vectors."""
    pieces = paddle.split(joined, [vector.shape[0] for vector in vectors]) if vectors else []
    for vector, piece in zip(vectors, pieces, strict=True):
        vector.copy_(piece, False)


def convert_to_sync_norm(model: nn.Layer) -> None:
    """Paddle's own conversion of a whole model would unfreeze the frozen layers."""
    for parent in model.sublayers(include_self=True):
        for name, layer in list(parent.named_children()):
            if _updates_statistics(layer) and not isinstance(layer, nn.SyncBatchNorm):
                parent.add_sublayer(name, nn.SyncBatchNorm.convert_sync_batchnorm(layer))
