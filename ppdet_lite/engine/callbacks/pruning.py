"""Gradual unstructured magnitude pruning (Zhu and Gupta, 2017)."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor, nn

from ppdet_lite.config.settings import PruningSettings
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.layers.rep_vgg import RepVggBlock

Masks = dict[str, NDArray[np.bool_]]


class Pruning(Callback):
    """Each layer loses its smallest weights, for good. All ranks have equal weights, and agree."""

    main_rank_only = False

    def __init__(self, settings: PruningSettings, model: nn.Layer) -> None:
        self._settings = settings
        self._weights = _prunable(model, settings.exclude)
        # An export adds a RepVGG block's 1x1 kernel to the centre of its 3x3, which would fill
        # that one's zeros unless both have them in the same places.
        self._wide_of = {
            f"{path}.conv2.conv.weight": f"{path}.conv1.conv.weight"
            for path, layer in model.named_sublayers()
            if isinstance(layer, RepVggBlock)
            and {f"{path}.conv{n}.conv.weight" for n in (1, 2)} <= self._weights.keys()
        }
        self._sparsity = 0.0
        self._kept: Masks = {}
        self._on_device: dict[str, Tensor] = {}

    def on_step_end(self, state: State) -> None:
        wanted, final = self._sparsity_at(state), self._settings.sparsity
        is_due = state.step % self._settings.every_steps == 0 or wanted == final
        if is_due and wanted > self._sparsity:
            self._use(wanted, self._choose(wanted))
        with paddle.no_grad():
            for name, mask in self._on_device.items():
                self._weights[name].multiply_(mask)

    def readings(self, state: State) -> dict[str, float]:
        return {"sparsity": self._sparsity}

    def state_dict(self) -> dict[str, Any]:
        packed = {name: np.packbits(kept) for name, kept in self._kept.items()}
        return {"sparsity": self._sparsity, "kept": packed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        shapes = {name: w.shape for name, w in self._weights.items() if name in state["kept"]}
        kept = {
            name: np.unpackbits(state["kept"][name], count=math.prod(shape)).reshape(shape) > 0
            for name, shape in shapes.items()
        }
        self._use(state["sparsity"], kept)

    def _sparsity_at(self, state: State) -> float:
        settings = self._settings
        start = 0.1 * state.epochs if settings.start_epoch is None else settings.start_epoch
        end = 0.7 * state.epochs if settings.end_epoch is None else settings.end_epoch
        now = state.epoch + state.steps_in_epoch / state.steps_per_epoch
        if now >= min(end, state.epochs):
            return settings.sparsity
        progress = max(0.0, now - start) / max(end - start, 1e-9)
        return settings.sparsity * (1 - (1 - progress) ** 3)

    def _choose(self, sparsity: float) -> Masks:
        masks = {}
        for name, weight in self._weights.items():
            sizes = np.abs(weight.astype("float32").numpy())
            sizes = np.where(self._kept.get(name, True), sizes, -1).ravel()
            kept = np.ones(sizes.size, bool)
            kept[np.argsort(sizes, kind="stable")[: round(sparsity * sizes.size)]] = False
            masks[name] = kept.reshape(weight.shape)
        return masks | {
            narrow: masks[wide][:, :, 1:2, 1:2] for narrow, wide in self._wide_of.items()
        }

    def _use(self, sparsity: float, kept: Masks) -> None:
        self._sparsity, self._kept = sparsity, kept
        self._on_device = {
            name: paddle.to_tensor(mask.astype(np.float32)).astype(self._weights[name].dtype)
            for name, mask in kept.items()
        }
        if self.run.ema:
            self.run.ema.set_masks(kept)


def _prunable(model: nn.Layer, exclude: tuple[str, ...]) -> dict[str, Tensor]:
    """The trained weights of linear layers, and of convolutions that are not depthwise."""
    weights = {
        f"{path}.weight": layer.weight
        for path, layer in model.named_sublayers()
        if isinstance(layer, nn.Linear)
        or (isinstance(layer, nn.Conv2D) and layer.weight.shape[1] > 1)
    }
    excluded = set()
    for pattern in exclude:
        try:
            matches = {name for name in weights if re.search(pattern, name)}
        except re.error as error:
            raise ConfigError(f"pruning.exclude: '{pattern}' is no pattern: {error}.") from None
        if not matches:
            raise ConfigError(f"pruning.exclude: '{pattern}' matches no weight that is pruned.")
        excluded |= matches
    return {n: one for n, one in weights.items() if n not in excluded and not one.stop_gradient}
