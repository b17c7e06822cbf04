"""Classifying regions and fitting their boxes: Fast R-CNN (Girshick, 2015)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import Normal, XavierUniform

from ppdet_lite.batches import Batch, Targets
from ppdet_lite.config import Blueprint, Count, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners.sampling import BBoxAssigner, Samples
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.layers import full_precision, per_class
from ppdet_lite.modeling.regions import (
    DeltaWeights,
    Regions,
    RoIAlign,
    apply_deltas,
    clip_to_sizes,
    deltas_between,
    for_each_region,
)


class Opinions(NamedTuple):
    """What a box head says about regions."""

    regions: Regions
    scores: Tensor  # [R, classes + 1], with the background last
    deltas: Tensor  # [R, classes, 4], or [R, 1, 4] for all classes


class Lesson(NamedTuple):
    """A box head's losses, and what a mask head may learn from too."""

    terms: dict[str, Tensor]
    regions: Regions
    samples: Samples
    features: Tensor  # of the regions, as `head` gives them


@register
class TwoFCHead(nn.Layer):
    """Two fully connected layers on a region's features."""

    def __init__(
        self, in_channel: Count = 256, out_channel: Count = 1024, resolution: Count = 7
    ) -> None:
        super().__init__()
        self.inputs = in_channel * resolution**2
        self.fc6 = nn.Linear(self.inputs, out_channel, XavierUniform(fan_out=self.inputs))
        self.fc7 = nn.Linear(out_channel, out_channel, XavierUniform())
        self.out_shape = [ShapeSpec(out_channel)]

    @classmethod
    def from_config(
        cls, _: Mapping[str, Any], input_shape: Sequence[ShapeSpec], resolution: int
    ) -> dict[str, Any]:
        return {"in_channel": input_shape[0].channels, "resolution": resolution}

    def forward(self, regions: Tensor) -> Tensor:
        return F.relu(self.fc7(F.relu(self.fc6(regions.reshape([-1, self.inputs])))))


def score_and_delta_layers(channels: int, classes: int, boxes: int) -> tuple[nn.Layer, nn.Layer]:
    return (
        per_class(nn.Linear(channels, classes + 1, Normal(std=0.01)), after=1),
        nn.Linear(channels, boxes * 4, Normal(std=0.001)),
    )


def box_losses(
    logits: Tensor,
    deltas: Tensor,
    regions: Regions,
    samples: Samples,
    targets: Targets,
    weights: DeltaWeights,
) -> dict[str, Tensor]:
    """`logits` and `deltas` are laid out as in `Opinions`."""
    with full_precision():
        logits, deltas = logits.astype("float32"), deltas.astype("float32")
        positive = paddle.to_tensor(samples.positive)
        labels = samples.of_objects(targets.labels)
        classes = paddle.where(positive, labels, paddle.full_like(labels, logits.shape[1] - 1))
        surprise = F.cross_entropy(logits, classes.unsqueeze(1), reduction="none").flatten()
        own = labels.clip(max=deltas.shape[1] - 1)
        deltas = paddle.gather_nd(deltas, paddle.stack([paddle.arange(len(own)), own], axis=1))
        goals = deltas_between(regions.boxes, samples.of_objects(targets.boxes), weights)
        errors = (deltas - goals).abs().sum(axis=1)
        count = max(int(samples.counted.sum()), 1)
        return {
            "loss_bbox_cls": (surprise * paddle.to_tensor(samples.counted, "float32")).sum()
            / count,
            "loss_bbox_reg": (errors * positive.astype("float32")).sum() / count,
        }


@register
class BBoxHead(nn.Layer):
    """Gives each region a score and a box for each class."""

    __shared__ = ("num_classes",)
    __inject__ = ("head", "bbox_assigner")

    def __init__(
        self,
        levels: Sequence[ShapeSpec],
        head: Blueprint[nn.Layer],
        roi_extractor: RoIAlign = RoIAlign(),  # noqa: B008
        bbox_assigner: BBoxAssigner = component("BBoxAssigner"),
        with_pool: bool = False,
        num_classes: Count = 80,
        bbox_weight: DeltaWeights = (10, 10, 5, 5),
    ) -> None:
        super().__init__()
        self.roi_extractor, self.assigner = roi_extractor.on(levels), bbox_assigner
        self.head = head(input_shape=levels, resolution=roi_extractor.resolution)
        self.with_pool, self.num_classes, self.delta_weights = with_pool, num_classes, bbox_weight
        self.bbox_score, self.bbox_delta = score_and_delta_layers(
            self.head.out_shape[0].channels, num_classes, boxes=num_classes
        )
        per_class(self.bbox_delta, each=4)

    @classmethod
    def from_config(cls, _: Mapping[str, Any], input_shape: Sequence[ShapeSpec]) -> dict[str, Any]:
        return {"levels": input_shape}

    def forward(self, features: list[Tensor], proposals: Regions, im_shape: Tensor) -> Opinions:
        logits, deltas = self._judge(self.head(self.roi_extractor(features, proposals)))
        return Opinions(proposals, F.softmax(logits.astype("float32")), deltas.astype("float32"))

    def loss(self, features: list[Tensor], proposals: Regions, batch: Batch) -> Lesson:
        regions, samples = self.assigner(proposals, batch.targets)
        hidden = self.head(self.roi_extractor(features, regions))
        logits, deltas = self._judge(hidden)
        terms = box_losses(logits, deltas, regions, samples, batch.targets, self.delta_weights)
        return Lesson(terms, regions, samples, hidden)

    def _judge(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        self._refuse_wrong_pooling(hidden)
        if self.with_pool:
            hidden = ops.global_avg_pool(hidden).squeeze([2, 3])
        return self.bbox_score(hidden), self.bbox_delta(hidden).reshape([-1, self.num_classes, 4])

    @paddle.jit.not_to_static
    def _refuse_wrong_pooling(self, hidden: Tensor) -> None:
        if self.with_pool != (len(hidden.shape) == 4):
            raise ConfigError(
                f"With a {type(self.head).__name__}, set BBoxHead.with_pool to "
                f"{str(not self.with_pool).lower()}."
            )


@register
@dataclass(frozen=True)
class RCNNBox:
    """Applies a head's deltas. `prior_box_var` undoes the head's (last) `bbox_weight`."""

    prior_box_var: DeltaWeights = (10, 10, 5, 5)

    def __call__(self, opinions: Opinions, im_shape: Tensor) -> Tensor:
        """Boxes in the layout of the deltas, inside their images."""
        regions = opinions.regions
        boxes = apply_deltas(regions.boxes.unsqueeze(1), opinions.deltas, self.prior_box_var)
        return clip_to_sizes(boxes, for_each_region(im_shape, regions).unsqueeze(1))
