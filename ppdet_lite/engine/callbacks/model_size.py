"""Log a model's parameter count and FLOPs."""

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
from ppdet_lite.engine.state import State
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.inference import inference_context
from ppdet_lite.transforms.resizing import as_size

logger = logging.getLogger(__package__)


class ModelSize(Callback):
    def __init__(self, parameters: bool, flops: bool) -> None:
        self._parameters_due, self._flops_due = parameters, flops

    def on_step_begin(self, state: State) -> None:
        if self._parameters_due:
            total, trainable = count_parameters(self.run.model)
            logger.info("Parameters: %s, of which %s are trained.", f"{total:,}", f"{trainable:,}")
        if self._flops_due:
            trained = state.batches[0].images.image.shape[2:]
            size = as_size(self.run.config.get("eval_size") or trained)
            with self.run.precision.autocast():
                count = count_multiply_adds(self.run.model, *size)
            message = "FLOPs: %.4g G multiply-adds in convolutions and linear layers, at %dx%d."
            logger.info(message, count / 1e9, size[1], size[0])
        self._parameters_due = self._flops_due = False


def count_parameters(model: nn.Layer) -> tuple[int, int]:
    """The total and the trainable count. Batch norm statistics are not counted."""
    sizes = [
        (math.prod(parameter.shape), not parameter.stop_gradient)
        for name, parameter in model.named_parameters()
        if not name.endswith(("._mean", "._variance"))
    ]
    return sum(size for size, _ in sizes), sum(size for size, trainable in sizes if trainable)


def count_multiply_adds(model: Detector, height: int, width: int) -> int:
    """For inference on one image. The hooks go on a copy, so the model is left unchanged."""
    counts = []

    def count(layer: Any, inputs: Any, output: Any) -> Any:
        counted = inputs[0] if isinstance(layer, nn.Conv2DTranspose) else output
        channels = layer.weight.shape[1 if isinstance(layer, nn.Linear) else 0]
        counts.append(math.prod(counted.shape) * math.prod(layer.weight.shape) // channels)

    clone = copy.deepcopy(model)
    for layer in clone.sublayers():
        if isinstance(layer, nn.Conv2D | nn.Conv2DTranspose | DeformConv2D | nn.Linear):
            layer.register_forward_post_hook(count)
    shape = paddle.to_tensor([[height, width]], "float32")
    with inference_context(clone):
        clone.predict(Images(paddle.zeros([1, 3, height, width]), shape, paddle.ones([1, 2])))
    return sum(counts)
