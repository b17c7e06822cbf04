"""A detector as a static graph."""

from __future__ import annotations

import copy
import importlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.jit.dy2static import program_translator
from paddle.static import InputSpec

from ppdet_lite.batches import Images
from ppdet_lite.modeling.detector import Detector, output_tensors
from ppdet_lite.runtime.chatter import without_native_chatter
from ppdet_lite.runtime.manifest import graph_path
from ppdet_lite.transforms import Normalization


@dataclass(frozen=True)
class GraphInputs:
    names: Sequence[str]
    size: tuple[int, int] | None  # of the image, where it is always the same
    normalization: Normalization | None = None  # where the graph takes raw pixels
    zeroes_padding: bool = False  # after normalising them


def deployable_copy(model: Detector, *, fuse: bool) -> Detector:
    """A simplified copy for prediction. Without `fuse`, only parallel branches are merged."""
    twin = copy.deepcopy(model)
    twin.eval()
    for layer in twin.sublayers(include_self=True):
        if _can_fuse(layer) and (fuse or any(map(_can_fuse, layer.sublayers()))):
            layer.fuse()
    twin.eval()  # again, for the layers that fusing made
    return twin


def _can_fuse(layer: nn.Layer) -> bool:
    return callable(getattr(layer, "fuse", None)) and not isinstance(layer.fuse, nn.Layer)


def save_graph(model: Detector, inputs: GraphInputs, outputs: str, folder: Path) -> Path:
    """Write Paddle's files. `outputs` is as in the manifest."""
    shapes = {"image": [None, 3, *(inputs.size or (None, None))]}
    spec: Any = {
        name: InputSpec(shapes.get(name, [None, 2]), "float32", name) for name in inputs.names
    }
    # Mapping operators to their source files fails on a path that is not UTF-8.
    unmapped = mock.patch.object(program_translator, "update_op_callstack_with_origin_info", _same)
    with warnings.catch_warnings(), without_native_chatter(), unmapped:
        warnings.simplefilter("ignore")  # advice for the author of the model's code
        static = paddle.jit.to_static(_Graph(model, inputs, outputs), [spec], full_graph=True)
        paddle.jit.save(static, str(folder / "model"))
    graph = graph_path(folder)
    if graph.suffix == ".pdmodel":
        _drop_call_stacks(graph)
    return graph


def _same(program: Any) -> Any:
    return program


def _drop_call_stacks(graph: Path) -> None:
    """Paddle 2 stores the Python stack that made each operator, with its absolute paths."""
    framework_pb2 = importlib.import_module("paddle.base.proto.framework_pb2")
    program = framework_pb2.ProgramDesc.FromString(graph.read_bytes())
    for operator in (operator for block in program.blocks for operator in block.ops):
        for attribute in operator.attrs:
            if attribute.name == "op_callstack":
                attribute.ClearField("strings")
    graph.write_bytes(program.SerializeToString())


class _Graph(nn.Layer):
    def __init__(self, model: Detector, inputs: GraphInputs, outputs: str) -> None:
        super().__init__()
        self.model: Any = model
        self.gives = outputs
        self.zeroes_padding = inputs.zeroes_padding
        self.normalizes = inputs.normalization is not None
        for name, values in zip(("scale", "shift"), inputs.normalization or (), strict=False):
            self.register_buffer(
                name, paddle.to_tensor(np.array(values, np.float32).reshape(3, 1, 1))
            )
        self.eval()

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        images = self._images(inputs)
        if self.gives == "detections":
            return [_not_boolean(one) for one in output_tensors(self.model, images)]
        candidates = self.model.candidates(images)
        if self.gives == "candidates":
            return [candidates.boxes, candidates.scores]
        return [paddle.concat([candidates.boxes, candidates.scores.transpose([0, 2, 1])], axis=2)]

    def _images(self, inputs: dict[str, Tensor]) -> Images:
        """An input that the graph does not take is that of an image neither resized nor padded."""
        image = inputs["image"]
        ones = paddle.ones_like(image[:, :2, 0, 0])
        im_shape = inputs.get("im_shape", ones * paddle.shape(image)[2:].astype("float32"))
        if self.normalizes:
            image = image * self.scale + self.shift
            if self.zeroes_padding:
                image = image * _unpadded(image, im_shape)
        return Images(image, im_shape, inputs.get("scale_factor", ones))


def _not_boolean(output: Tensor) -> Tensor:
    """PaddleDetection's deployment programs read no booleans."""
    return output.astype("int32") if "bool" in str(output.dtype).lower() else output


def _unpadded(image: Tensor, im_shape: Tensor) -> Tensor:
    """[B, 1, H, W]: 0 in the padding, which training leaves at 0 after normalisation."""
    shape = paddle.shape(image)
    rows = paddle.arange(shape[2]).astype("float32") < im_shape[:, :1]
    columns = paddle.arange(shape[3]).astype("float32") < im_shape[:, 1:]
    return rows.astype("float32").unsqueeze([1, 3]) * columns.astype("float32").unsqueeze([1, 2])
