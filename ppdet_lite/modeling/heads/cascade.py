"""Box heads in a row, each stricter than the last (Cai and Vasconcelos, 2018)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Batch
from ppdet_lite.config import Blueprint, Count, NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.assigners.sampling import BBoxAssigner
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.heads.bbox import (
    Lesson,
    Opinions,
    TwoFCHead,
    box_losses,
    score_and_delta_layers,
)
from ppdet_lite.modeling.layers import full_precision
from ppdet_lite.modeling.regions import (
    DeltaWeights,
    Regions,
    RoIAlign,
    apply_deltas,
    clip_to_sizes,
    for_each_region,
)


@register
class CascadeTwoFCHead(nn.LayerList):
    """A `TwoFCHead` for each stage."""

    def __init__(
        self,
        in_channel: Count = 256,
        out_channel: Count = 1024,
        resolution: Count = 7,
        num_cascade_stage: Count = 3,
    ) -> None:
        stages = range(num_cascade_stage)
        super().__init__([TwoFCHead(in_channel, out_channel, resolution) for _ in stages])
        self.out_shape = [ShapeSpec(out_channel)]

    @classmethod
    def from_config(
        cls,
        section: Mapping[str, Any],
        input_shape: Sequence[ShapeSpec],
        resolution: int,
        stages: int = 1,
    ) -> dict[str, Any]:
        sizes = TwoFCHead.from_config(section, input_shape, resolution)
        return sizes | {"num_cascade_stage": stages}


@register
class CascadeHead(nn.Layer):
    """Each stage looks at the boxes of the one before. Their scores are averaged."""

    __shared__ = ("num_classes", "num_cascade_stages")
    __inject__ = ("head", "bbox_assigner")

    def __init__(
        self,
        levels: Sequence[ShapeSpec],
        head: Blueprint[nn.LayerList],
        roi_extractor: RoIAlign = RoIAlign(),  # noqa: B008
        bbox_assigner: BBoxAssigner = component("BBoxAssigner"),
        num_classes: Count = 80,
        bbox_weight: Sequence[DeltaWeights] = ((10, 10, 5, 5), (20, 20, 10, 10), (30, 30, 15, 15)),
        num_cascade_stages: Count = 3,
        reg_class_agnostic: Literal[True] = True,
        stage_loss_weights: Sequence[NonNegative] | None = None,
        add_gt_as_proposals: Sequence[bool] = (True, False, False),
    ) -> None:
        super().__init__()
        stages = num_cascade_stages
        self.shares = stage_loss_weights or [1 / stages] * stages
        for key, values in {
            "bbox_weight": bbox_weight,
            "stage_loss_weights": self.shares,
            "add_gt_as_proposals": add_gt_as_proposals,
            "the assigner's cascade_iou": bbox_assigner.cascade_iou,
        }.items():
            if len(values) < stages:
                raise ConfigError(f"{key} needs an entry for each of {stages} stages.", key=key)
        self.roi_extractor, self.assigner = roi_extractor.on(levels), bbox_assigner
        self.num_classes, self.adds_objects = num_classes, add_gt_as_proposals
        self.stage_weights, self.delta_weights = bbox_weight[:stages], bbox_weight[stages - 1]
        self.head: Any = head(
            input_shape=levels, resolution=roi_extractor.resolution, stages=stages
        )
        if not isinstance(self.head, nn.LayerList):
            raise ConfigError("head needs a part for each stage. Use CascadeTwoFCHead.", key="head")
        self.scorers, self.fitters = [], []
        for stage in range(stages):
            score, delta = score_and_delta_layers(self.head.out_shape[0].channels, num_classes, 1)
            self.scorers.append(self.add_sublayer(f"bbox_score_stage{stage}", score))
            self.fitters.append(self.add_sublayer(f"bbox_delta_stage{stage}", delta))

    @classmethod
    def from_config(cls, _: Mapping[str, Any], input_shape: Sequence[ShapeSpec]) -> dict[str, Any]:
        return {"levels": input_shape}

    def forward(self, features: list[Tensor], proposals: Regions, im_shape: Tensor) -> Opinions:
        regions = proposals
        _, logits, deltas = self._stage(0, features, regions)
        scores = F.softmax(logits)
        for stage in range(1, len(self.scorers)):
            regions = self._refined(stage - 1, regions, deltas, im_shape)
            _, logits, deltas = self._stage(stage, features, regions)
            scores = scores + F.softmax(logits)
        return Opinions(regions, scores / len(self.scorers), deltas)

    def loss(self, features: list[Tensor], proposals: Regions, batch: Batch) -> Lesson:
        """The lesson is that of the first stage, with the losses of all."""
        terms: dict[str, Tensor] = {}
        lessons = []
        for stage, weights in enumerate(self.stage_weights):
            regions, samples = self.assigner(
                proposals, batch.targets, stage, add_objects=self.adds_objects[stage]
            )
            hidden, logits, deltas = self._stage(stage, features, regions)
            losses = box_losses(logits, deltas, regions, samples, batch.targets, weights)
            for name, value in losses.items():
                terms[f"{name}_stage{stage}"] = value * self.shares[stage]
            lessons.append(Lesson(terms, regions, samples, hidden))
            with paddle.no_grad():
                proposals = self._refined(stage, regions, deltas, batch.images.im_shape)
        return lessons[0]

    def _stage(
        self, stage: int, features: list[Tensor], regions: Regions
    ) -> tuple[Tensor, Tensor, Tensor]:
        hidden = self.head[stage](self.roi_extractor(features, regions))
        logits, deltas = self.scorers[stage](hidden), self.fitters[stage](hidden)
        return hidden, logits.astype("float32"), deltas.astype("float32").unsqueeze(1)

    def _refined(self, stage: int, regions: Regions, deltas: Tensor, im_shape: Tensor) -> Regions:
        with full_precision():
            boxes = apply_deltas(regions.boxes, deltas.squeeze(1), self.stage_weights[stage])
            return Regions(clip_to_sizes(boxes, for_each_region(im_shape, regions)), regions.counts)
