"""`to_static`: train the backbone and the neck, which have no control flow, as static graphs."""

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
    """One graph is built for each image size. On exit the model is dynamic again."""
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
