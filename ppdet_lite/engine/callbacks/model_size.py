"""Counting a model's parameters and its FLOPs."""

from __future__ import annotations

import copy
import logging
import math
from typing import Any

import paddle
from paddle import nn
from paddle.vision.ops import DeformConv2D

from ppdet_lite.batches import Images
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.network import evaluating
from ppdet_lite.engine.state import State
from ppdet_lite.modeling.detector import Detector

logger = logging.getLogger(__package__)


class ModelSize(Callback):
    def __init__(self, parameters: bool, flops: bool) -> None:
        self._parameters_due, self._flops_due = parameters, flops

    def on_step_begin(self, state: State) -> None:
        if self._parameters_due:
            total, trained = count_parameters(self.run.model)
            logger.info("Parameters: %s, of which %s are trained.", f"{total:,}", f"{trained:,}")
        if self._flops_due:
            size = self.run.config.get("eval_size") or state.batches[0].images.image.shape[2:]
            with self.run.precision.autocast():
                count = count_multiply_adds(self.run.model, *size)
            logger.info(
                "FLOPs: %.4g G multiply-adds in convolutions and linear layers, at %dx%d.",
                *(count / 1e9, size[1], size[0]),
            )
        self._parameters_due = self._flops_due = False


def count_parameters(model: nn.Layer) -> tuple[int, int]:
    """All of them, less running statistics, and those that are not frozen."""
    sizes = [
        (math.prod(parameter.shape), not parameter.stop_gradient)
        for name, parameter in model.named_parameters()
        if not name.endswith(("._mean", "._variance"))
    ]
    return sum(size for size, _ in sizes), sum(size for size, trained in sizes if trained)


def count_multiply_adds(model: Detector, height: int, width: int) -> int:
    """To predict on one image. They are counted on a copy, so the model itself is not touched."""
    counts = []

    def count(layer: Any, inputs: Any, output: Any) -> Any:
        counted = inputs[0] if isinstance(layer, nn.Conv2DTranspose) else output
        channels = layer.weight.shape[1 if isinstance(layer, nn.Linear) else 0]
        counts.append(math.prod(counted.shape) * math.prod(layer.weight.shape) // channels)

    twin = copy.deepcopy(model)
    for layer in twin.sublayers():
        if isinstance(layer, nn.Conv2D | nn.Conv2DTranspose | DeformConv2D | nn.Linear):
            layer.register_forward_post_hook(count)
    shape = paddle.to_tensor([[height, width]], "float32")
    with evaluating(twin):
        twin.predict(Images(paddle.zeros([1, 3, height, width]), shape, paddle.ones([1, 2])))
    return sum(counts)
