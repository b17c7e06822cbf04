"""Convert a detector to a static graph, and save it in Paddle's format."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.static import InputSpec

from ppdet_lite import paddle_api
from ppdet_lite.batches import Images
from ppdet_lite.export.masks import mask_output
from ppdet_lite.export.options import ExportOptions, has_separable_nms
from ppdet_lite.modeling.detector import Detector, output_tensors
from ppdet_lite.modeling.nms import MultiClassNMS
from ppdet_lite.modeling.transformers.layers import MultiHeadAttention
from ppdet_lite.runtime.export_folder import graph_path
from ppdet_lite.runtime.manifest import OutputKind
from ppdet_lite.runtime.native_io import capture_stderr
from ppdet_lite.tasks import InstanceSegmentation
from ppdet_lite.transforms import Normalization

_TENSORRT_NMS_ETA = 1.1  # over 1, it selects TensorRT's fast plugin, and has no other effect
_interpolate = F.interpolate


@dataclass(frozen=True)
class GraphInputs:
    names: Sequence[str]
    size: tuple[int, int] | None  # of the image, if it is fixed
    normalization: Normalization | None = None  # if the graph takes raw pixels
    zeroes_padding: bool = False  # after normalizing


def deployable_copy(model: Detector, *, fuse: bool) -> Detector:
    """A copy with its layers fused. Without `fuse`, only parallel branches are fused."""
    fused = copy.deepcopy(model)
    fused.eval()
    for layer in fused.sublayers(include_self=True):
        if _can_fuse(layer) and (fuse or any(map(_can_fuse, layer.sublayers()))):
            layer.fuse()
        if isinstance(layer, MultiHeadAttention):
            layer.split_in_proj()
    fused.eval()  # again, for the layers that fusing made
    return fused


def _can_fuse(layer: nn.Layer) -> bool:
    return callable(getattr(layer, "fuse", None)) and not isinstance(layer.fuse, nn.Layer)


def save_graph(
    model: Detector, inputs: GraphInputs, outputs: OutputKind, options: ExportOptions, folder: Path
) -> Path:
    """Save the graph and its weights, and return the graph's path."""
    shapes = {"image": [None, 3, *(inputs.size or (None, None))]}
    spec: Any = {
        name: InputSpec(shapes.get(name, [None, 2]), "float32", name) for name in inputs.names
    }
    is_final = options.format == "paddle"
    layer = _Graph(model, inputs, outputs, for_tensorrt=options.trt and is_final)
    with warnings.catch_warnings(), capture_stderr(), ExitStack() as stack:
        warnings.simplefilter("ignore")  # they are advice for the author of the model's code
        stack.enter_context(paddle_api.skip_source_mapping())
        stack.enter_context(paddle_api.convert_methods_once())
        stack.enter_context(paddle_api.index_library_functions())
        if is_final and options.for_fd:
            stack.enter_context(mock.patch.object(F, "interpolate", _interpolate_for_onednn))
        static = paddle.jit.to_static(layer, [spec], full_graph=True)
        paddle.jit.save(static, str(folder / options.stem))
    graph = graph_path(folder)
    if graph.suffix == ".pdmodel":
        graph.write_bytes(paddle_api.strip_call_stacks(graph.read_bytes()))
    return graph


@paddle.jit.not_to_static
def _interpolate_for_onednn(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """Upsample by 2 with copies. PaddleX uses oneDNN, where Paddle 3.3 fails on any resize."""
    height, width = x.shape[-2:]
    if arguments or options != {"scale_factor": 2} or min(height, width) < 0:
        return _interpolate(x, *arguments, **options)
    wide = paddle.concat([x.unsqueeze(4)] * 2, axis=4).reshape([0, 0, height, 2 * width])
    return paddle.concat([wide] * 2, axis=3).reshape([0, 0, 2 * height, 2 * width])


class _Graph(nn.Layer):
    def __init__(
        self, model: Detector, inputs: GraphInputs, outputs: OutputKind, for_tensorrt: bool
    ) -> None:
        super().__init__()
        self.model: Any = model
        self.output_kind = outputs
        self.tensorrt_nms = None
        is_greedy = has_separable_nms(model) and isinstance(model.nms, MultiClassNMS)
        if for_tensorrt and outputs == "detections" and is_greedy:
            self.tensorrt_nms = replace(model.nms, nms_eta=_TENSORRT_NMS_ETA)
        self.has_masks = type(model.task) is InstanceSegmentation
        self.zeroes_padding = inputs.zeroes_padding
        self.normalizes = inputs.normalization is not None
        for name, values in zip(("scale", "shift"), inputs.normalization or (), strict=False):
            self.register_buffer(
                name, paddle.to_tensor(np.array(values, np.float32).reshape(3, 1, 1))
            )
        self.eval()

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        images = self._images(inputs)
        if self.tensorrt_nms is not None:
            rows, counts, _ = self.tensorrt_nms(self.model.candidates(images))
            rows = paddle.concat([rows, paddle.zeros([1, 6])])  # a GPU cannot gather no rows
            is_found = rows[:, 0] >= 0  # the plugin pads each image's rows, with the class -1
            return [paddle.gather(rows, paddle.nonzero(is_found).flatten())[:-1], counts]
        if self.output_kind == "levels":
            return self.model.level_outputs(images)
        if self.output_kind == "queries":
            return self.model.queries(images)
        if self.has_masks:
            stay_in_boxes = (images.scale_factor[:1, 0] < 0).astype("float32")
            images = Images(images.image, images.im_shape, images.scale_factor.abs())
            found = self.model.predict(images)
            return [found[0], found[1], mask_output(found, images, stay_in_boxes)]
        if self.output_kind in ("detections", "scores"):
            return output_tensors(self.model, images)
        candidates = self.model.candidates(images)
        if self.output_kind != "raw":
            return [candidates.boxes, candidates.scores]
        return [paddle.concat([candidates.boxes, candidates.scores.transpose([0, 2, 1])], axis=2)]

    def _images(self, inputs: dict[str, Tensor]) -> Images:
        """Inputs that the graph lacks default to those of an unresized, unpadded image."""
        image = inputs["image"]
        ones = paddle.ones_like(image[:, :2, 0, 0])
        im_shape = inputs.get("im_shape", ones * paddle.shape(image)[2:].astype("float32"))
        if self.normalizes:
            image = image * self.scale + self.shift
            if self.zeroes_padding:
                image = image * _valid_pixels(image, im_shape)
        return Images(image, im_shape, inputs.get("scale_factor", ones))


def _valid_pixels(image: Tensor, im_shape: Tensor) -> Tensor:
    """[B, 1, H, W]: 0 in the padding, which training leaves at 0 after normalization."""
    shape = paddle.shape(image)
    rows = paddle.arange(shape[2]).astype("float32") < im_shape[:, :1]
    columns = paddle.arange(shape[3]).astype("float32") < im_shape[:, 1:]
    return rows.astype("float32").unsqueeze([1, 3]) * columns.astype("float32").unsqueeze([1, 2])
