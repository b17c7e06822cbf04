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
from ppdet_lite.modeling.layers.conv_norm import RepVggBlock

Masks = dict[str, NDArray[np.bool_]]


class Pruning(Callback):
    """Zeroes each layer's smallest weights permanently. Every rank computes the same masks."""

    main_rank_only = False

    def __init__(self, settings: PruningSettings, model: nn.Layer) -> None:
        self._settings = settings
        self._weights = _prunable_weights(model, settings.exclude)
        # An export adds a RepVGG block's 1x1 kernel to the centre of its 3x3 kernel. The sum is
        # sparse only if both have the same mask there.
        self._repvgg_pairs = {
            f"{path}.conv2.conv.weight": f"{path}.conv1.conv.weight"
            for path, layer in model.named_sublayers()
            if isinstance(layer, RepVggBlock)
            and {f"{path}.conv{n}.conv.weight" for n in (1, 2)} <= self._weights.keys()
        }
        self._sparsity = 0.0
        self._masks: Masks = {}
        self._device_masks: dict[str, Tensor] = {}

    def on_step_end(self, state: State) -> None:
        target, final = self._sparsity_at(state), self._settings.sparsity
        is_due = state.step % self._settings.every_steps == 0 or target == final
        if is_due and target > self._sparsity:
            self._set_masks(target, self._compute_masks(target))
        with paddle.no_grad():
            for name, mask in self._device_masks.items():
                self._weights[name].multiply_(mask)

    def readings(self, state: State) -> dict[str, float]:
        return {"sparsity": self._sparsity}

    def state_dict(self) -> dict[str, Any]:
        packed = {name: np.packbits(kept) for name, kept in self._masks.items()}
        return {"sparsity": self._sparsity, "kept": packed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        masks = {
            name: np.unpackbits(state["kept"][name], count=math.prod(w.shape)).reshape(w.shape) > 0
            for name, w in self._weights.items()
            if name in state["kept"]
        }
        self._set_masks(state["sparsity"], masks)

    def _sparsity_at(self, state: State) -> float:
        settings = self._settings
        start = 0.1 * state.epochs if settings.start_epoch is None else settings.start_epoch
        end = 0.7 * state.epochs if settings.end_epoch is None else settings.end_epoch
        now = state.epoch + state.steps_in_epoch / state.steps_per_epoch
        if now >= min(end, state.epochs):
            return settings.sparsity
        progress = max(0.0, now - start) / max(end - start, 1e-9)
        return settings.sparsity * (1 - (1 - progress) ** 3)

    def _compute_masks(self, sparsity: float) -> Masks:
        masks = {}
        for name, weight in self._weights.items():
            magnitudes = np.abs(weight.astype("float32").numpy())
            magnitudes = np.where(self._masks.get(name, True), magnitudes, -1).ravel()
            kept = np.ones(magnitudes.size, bool)
            kept[np.argsort(magnitudes, kind="stable")[: round(sparsity * magnitudes.size)]] = False
            masks[name] = kept.reshape(weight.shape)
        return masks | {
            small: masks[large][:, :, 1:2, 1:2] for small, large in self._repvgg_pairs.items()
        }

    def _set_masks(self, sparsity: float, masks: Masks) -> None:
        self._sparsity, self._masks = sparsity, masks
        self._device_masks = {
            name: paddle.to_tensor(mask.astype(np.float32)).astype(self._weights[name].dtype)
            for name, mask in masks.items()
        }
        if self.run.ema:
            self.run.ema.set_masks(masks)


def _prunable_weights(model: nn.Layer, exclude: tuple[str, ...]) -> dict[str, Tensor]:
    """The trainable weights of linear layers, and of convolutions that are not depthwise."""
    weights = {
        f"{path}.weight": layer.weight
        for path, layer in model.named_sublayers()
        if isinstance(layer, nn.Linear)
        or (isinstance(layer, nn.Conv2D) and layer.weight.shape[1] > 1)
    }
    excluded = set()
    for pattern in exclude:
        matches = {name for name in weights if re.search(pattern, name)}
        if not matches:
            raise ConfigError(f"pruning.exclude: '{pattern}' matches no weight that is pruned.")
        excluded |= matches
    return {n: one for n, one in weights.items() if n not in excluded and not one.stop_gradient}
