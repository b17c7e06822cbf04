"""YOLOX, which changes the size of its training batches itself."""

from __future__ import annotations

import numpy as np
import paddle.nn.functional as F
from paddle import nn

from ppdet_lite import paddle_api
from ppdet_lite.batches import Batch
from ppdet_lite.config import Blueprint, Count, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.architectures.one_stage import OneStageDetector
from ppdet_lite.modeling.detector import ExportTraits, Outputs
from ppdet_lite.modeling.grid import Grid
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.tensors import constant

_NORM_MOMENTUM, _NORM_EPSILON = 0.97, 1e-3


@register
class YOLOX(OneStageDetector):
    """In training, a batch of `input_size` gets a height from `size_range`, times `size_stride`.

    A batch of another size is scaled by as much. With `size_range: null` it keeps its size.
    """

    __inject__ = ("backbone", "neck", "head")
    head_name = "head"
    scratch_learning_rate = 1e-3
    export_traits = ExportTraits("YOLOX", ("image", "scale_factor"), min_subgraph_size=8)

    def __init__(
        self,
        backbone: nn.Layer = component("CSPDarkNet"),
        neck: Blueprint[nn.Layer] = component("YOLOCSPPAN"),
        head: Blueprint[nn.Layer] = component("YOLOXHead"),
        input_size: tuple[Count, Count] = (640, 640),
        size_stride: Count = 32,
        size_range: tuple[Count, Count] | None = (15, 25),
    ) -> None:
        super().__init__(backbone, neck, head)
        if size_range and size_range[0] > size_range[1]:
            raise ConfigError("size_range starts with its lower limit.", key="size_range")
        self.input_size, self.size_stride, self.size_range = input_size, size_stride, size_range
        for layer in self.sublayers():
            if isinstance(layer, nn.BatchNorm2D):
                paddle_api.set_momentum_and_epsilon(layer, _NORM_MOMENTUM, _NORM_EPSILON)

    def compute_outputs(self, batch: Batch) -> Outputs:
        """The boxes are in the batch's pixels, at whatever size the network saw it."""
        image = batch.images.image
        size = self._draw_size(image.shape[2:]) if self.training else image.shape[2:]
        if size == image.shape[2:]:
            return self._run(image)
        with full_precision():
            resized = F.interpolate(to_float32(image), size, mode="bilinear")
        outputs = self._run(resized)
        with full_precision():
            scale = constant([image.shape[3] / size[1], image.shape[2] / size[0]] * 2)
            centers, signed_strides, anchors, level_sizes = outputs.head.grid
            grid = Grid(centers * scale, signed_strides * scale, anchors * scale, level_sizes)
        return outputs._replace(head=outputs.head._replace(grid=grid))

    def _draw_size(self, size: list[int]) -> list[int]:
        if self.size_range is None:
            return size
        steps = int(np.random.randint(self.size_range[0], self.size_range[1] + 1))
        return [max(side * steps // self.input_size[0], 1) * self.size_stride for side in size]
