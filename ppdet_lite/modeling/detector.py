"""What the engine and the exporter ask of every architecture."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Images, Losses, Predictions
from ppdet_lite.tasks import Task


class ShapeSpec(NamedTuple):
    """One feature map that a backbone or a neck gives; their `out_shape` lists these."""

    channels: int
    stride: int | None = None


@dataclass(frozen=True)
class ExportTraits:
    """How `infer_cfg.yml` describes a family, and which inputs its exported graph takes."""

    arch: str
    inputs: tuple[str, ...] = ("im_shape", "image", "scale_factor")
    min_subgraph_size: int = 3


class Detector(nn.Layer):
    """A detector keeps no inputs between calls, and its attribute paths are PaddleDetection's."""

    num_classes: int
    export_traits: ExportTraits
    task: Task = Task()
    scratch_learning_rate: ClassVar[float] = 2e-4
    """AdamW's learning rate at a batch size of 4, when `--data` trains from scratch."""

    def loss(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def predict(self, images: Images) -> Predictions:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Losses:
        """DataParallel synchronises gradients only for calls that pass through here."""
        return self.loss(batch)


def output_tensors(model: Detector, images: Images) -> list[Tensor]:
    """A model's predictions, in the order of an exported graph's outputs and of `Task.decode`."""
    found = model.predict(images)
    return [found.rows, found.counts, *[found.extra[name] for name in model.task.columns]]
