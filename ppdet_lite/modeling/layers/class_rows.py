"""How a head says which of its weights belong to which class."""

from __future__ import annotations

from typing import TypeVar

from paddle import nn

from ppdet_lite.structures import ClassAxis

L = TypeVar("L", bound=nn.Layer)


def per_class(layer: L, *, groups: int = 1, before: int = 0, each: int = 1, after: int = 0) -> L:
    """Mark a convolution, linear layer or embedding as having rows for each class.

    Fine-tuning then carries a class's rows over by its name. `ClassAxis` explains the arguments.
    """
    axes = {"weight": 1 if isinstance(layer, nn.Linear) else 0, "bias": 0}
    layer.class_axes = {
        name: ClassAxis(axis, groups, before, each, after)
        for name, axis in axes.items()
        if getattr(layer, name, None) is not None
    }
    return layer
