"""`to_static`: training the parts of a model that have no control flow through static graphs."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import paddle
from paddle import nn

from ppdet_lite.errors import ConfigError

_PARTS = ("backbone", "neck")


@contextmanager
def static_graphs(model: nn.Layer) -> Iterator[None]:
    """A graph is built for each image size that comes. Afterwards the model is as it was."""
    parts = [part for name, part in model.named_children() if name in _PARTS]
    if not parts:
        raise ConfigError("to_static needs a model with a backbone or a neck. Leave it out.")
    layers = [(layer, vars(layer).get("forward")) for layer in model.sublayers()]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="paddle")  # advice for the model's author
            for part in parts:
                paddle.jit.to_static(part, full_graph=True)
            yield
    finally:
        for layer, own_forward in layers:
            vars(layer).pop("forward", None)
            if own_forward:
                vars(layer)["forward"] = own_forward
