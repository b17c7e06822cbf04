"""Freeze layers for training. A layer may stay frozen only if weights were loaded into it."""

from __future__ import annotations

import logging
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from paddle import nn

from ppdet_lite.config import Config
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.normalization import BATCH_NORMS
from ppdet_lite.paddle_api import set_use_global_stats

logger = logging.getLogger(__name__)


def _freeze(model: nn.Layer, config: Config, patterns: Sequence[str]) -> set[str]:
    """Freeze each parameter whose path matches a pattern, and the rest of its batch norm.

    Returns the paths of the layers that were not frozen before.
    """
    parameters = dict(model.named_parameters())
    names: set[str] = set()
    for pattern in patterns:
        matches = [name for name in parameters if re.search(pattern, name)]
        if not matches:
            parts = ", ".join(dict.fromkeys(name.partition(".")[0] for name in parameters))
            raise ConfigError(
                f"freeze: '{pattern}' matches no parameter. Their paths begin with: {parts}.",
                where=config.origin("freeze"),
            )
        names.update(matches)
    for name, layer in model.named_sublayers():
        pair = {f"{name}.weight", f"{name}.bias"} & parameters.keys()
        if isinstance(layer, BATCH_NORMS) and pair & names:
            names |= pair  # a GPU refuses to compute the gradient of only one
            set_use_global_stats(layer, True)
    layers = {_layer_of(name) for name in names if not parameters[name].stop_gradient}
    for name in names:
        parameters[name].stop_gradient = True
    if names:
        if all(parameter.stop_gradient for parameter in parameters.values()):
            raise ConfigError("freeze leaves nothing to train.", where=config.origin("freeze"))
        logger.info("Froze %d of %d tensors.", len(names), len(parameters))
    return layers


class FrozenLayers:
    """Applies the config's `freeze`, and tracks which frozen layers still have random weights."""

    def __init__(self, model: nn.Layer, config: Config, patterns: Sequence[str]) -> None:
        self._config = config
        self._by_pattern = _freeze(model, config, patterns)
        self._layers = {
            name: layer
            for name, layer in model.named_sublayers()
            if name in self._by_pattern or _is_frozen_by_config(name, layer)
        }
        self._initial = {name: _checksum(layer) for name, layer in self._layers.items()}

    def mark_loaded(self, tensors: Iterable[str]) -> None:
        """Loaded values may equal the initial ones, as in a batch norm that is the identity."""
        for name in tensors:
            self._initial.pop(_layer_of(name), None)

    def unfreeze_unloaded(self, of_run: Sequence[str] | None = None) -> tuple[str, ...]:
        """Unfreeze and return the layers that got no weights. A resumed run knows them."""
        names = self._find_unloaded() if of_run is None else tuple(of_run)
        of_config = self._layers.keys() - self._by_pattern
        layers = [
            self._layers[name]
            for name in names
            if name in of_config and _is_frozen_by_config(name, self._layers[name])
        ]
        for layer in layers:
            for parameter in _own_parameters(layer):
                parameter.stop_gradient = False
                parameter.optimize_attr["learning_rate"] = _lr_multiplier(parameter) or 1.0
            if isinstance(layer, BATCH_NORMS):
                set_use_global_stats(layer, None)
        if layers:
            logger.info("%d frozen layers got no weights, so they are trained.", len(layers))
        return names

    def _find_unloaded(self) -> tuple[str, ...]:
        """It is an error if the key `freeze` names one of them."""
        initial = self._initial.items()
        names = tuple(name for name, value in initial if _checksum(self._layers[name]) == value)
        if refused := [name for name in names if name in self._by_pattern]:
            raise ConfigError(
                f"freeze: {len(refused)} of these layers, such as {refused[0]}, got no weights, "
                "and would stay random. Set pretrain_weights, or leave them out of freeze.",
                where=self._config.origin("freeze"),
            )
        return names


def _is_frozen_by_config(name: str, layer: nn.Layer) -> bool:
    """Frozen by `freeze_at`, `freeze_norm` or `lr_mult_list`. A head's constants do not count."""
    return (name.startswith("backbone.") or isinstance(layer, BATCH_NORMS)) and any(
        one.stop_gradient or not _lr_multiplier(one) for one in _own_parameters(layer)
    )


def _own_parameters(layer: nn.Layer) -> list[Any]:
    """Without the running statistics, which Paddle counts as parameters."""
    own = layer.named_parameters(include_sublayers=False)
    return [parameter for name, parameter in own if name not in ("_mean", "_variance")]


def _lr_multiplier(parameter: Any) -> float:
    return parameter.optimize_attr.get("learning_rate", 1.0)


def _checksum(layer: nn.Layer) -> int:
    tensors = layer.parameters(include_sublayers=False)
    return zlib.crc32(b"".join(tensor.numpy().tobytes() for tensor in tensors))


def _layer_of(tensor: str) -> str:
    return tensor.rpartition(".")[0]
