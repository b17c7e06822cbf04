"""The base class of all architectures, and the types that connect their components."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Images, Losses, Predictions
from ppdet_lite.errors import UserError
from ppdet_lite.modeling.prototypes import PrototypeMasks
from ppdet_lite.tasks import Task


class ShapeSpec(NamedTuple):
    """The shape of one feature map. A backbone or a neck lists its outputs in `out_shape`."""

    channels: int
    stride: int | None = None


def from_input_shape(*, channels: str = "", strides: str = "", shapes: str = "") -> Any:
    """A `from_config` that fills the named constructor arguments from the input feature maps."""

    def from_config(section: Mapping[str, Any], input_shape: Sequence[ShapeSpec]) -> dict[str, Any]:
        arguments = {
            channels: [level.channels for level in input_shape],
            strides: [level.stride for level in input_shape],
            shapes: input_shape,
        }
        return {name: value for name, value in arguments.items() if name}

    return staticmethod(from_config)


class Outputs(NamedTuple):
    """A detector's features and raw head outputs, for its loss or for distillation."""

    backbone: list[Tensor]
    neck: list[Tensor]  # the backbone's, if there is no neck
    head: Any  # for an R-CNN, the RPN's


@dataclass(frozen=True)
class ExportTraits:
    """The fields of `infer_cfg.yml` for a family, and the inputs of its exported graph."""

    arch: str
    inputs: tuple[str, ...] = ("im_shape", "image", "scale_factor")
    min_subgraph_size: int = 3


class Detector(nn.Layer):
    """A subclass implements `predict`, and either `loss` or its two steps.

    Both steps must get the same batch. A detector stores no inputs between calls. Its attribute
    paths equal PaddleDetection's, so that weights load by name.
    """

    num_classes: int
    export_traits: ExportTraits
    task: Task = Task()
    scratch_learning_rate: ClassVar[float] = 2e-4
    """AdamW's learning rate at a batch size of 4, when `--data` trains from scratch."""

    def loss(self, batch: Batch) -> Losses:
        return self.compute_loss(self.compute_outputs(batch), batch)

    def compute_outputs(self, batch: Batch) -> Outputs:
        raise NotImplementedError

    def compute_loss(self, outputs: Outputs, batch: Batch) -> Losses:
        raise NotImplementedError

    def predict(self, images: Images) -> Predictions:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Losses:
        return self.loss(batch)


def output_tensors(model: Detector, images: Images) -> list[Tensor]:
    """A model's predictions, in the order of an exported graph's outputs and of `Task.decode`."""
    predictions: Any = model.predict(images)
    if not model.task.has_boxes:
        return [predictions]
    rows, counts, extra = predictions
    _check_columns(model, {} if extra is None else extra)
    return [rows, counts, *[_as_tensor(extra[name]) for name in model.task.columns]]


@paddle.jit.not_to_static
def _as_tensor(column: Tensor | PrototypeMasks) -> Tensor:
    return column.packed() if isinstance(column, PrototypeMasks) else column


@paddle.jit.not_to_static
def _check_columns(model: Detector, extra: object) -> None:
    method = f"{type(model).__name__}.predict"
    if not isinstance(extra, Mapping):
        raise UserError(
            f"{method} must give Predictions a dict of columns as its third argument. For masks, "
            "pass {'masks': masks}, and set the detector's task to InstanceSegmentation()."
        )
    for name in model.task.columns:
        if name not in extra:
            raise UserError(
                f"{method} gives no '{name}', a column of its task {type(model.task).__name__}. "
                "Add it to Predictions.extra."
            )
