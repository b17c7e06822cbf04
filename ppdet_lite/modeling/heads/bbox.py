"""The box head of Fast R-CNN (Girshick, 2015): RoI classification and box regression."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.nn.initializer import Normal, XavierUniform

from ppdet_lite.batches import Batch, Ignored, Targets
from ppdet_lite.config import Blueprint, Count, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.assigners.sampling import BBoxAssigner, Samples
from ppdet_lite.modeling.boxes import split_edges
from ppdet_lite.modeling.deltas import DeltaWeights, apply_deltas, get_deltas
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.layers.init import per_class
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.losses.ignored import ignored_classes, softmax_discount
from ppdet_lite.modeling.losses.regression import IoULoss
from ppdet_lite.modeling.rois import RoIAlign, RoIs, decode_boxes
from ppdet_lite.modeling.tensors import constant


class BoxHeadOutputs(NamedTuple):
    """Class scores and box deltas for each RoI."""

    rois: RoIs
    scores: Tensor  # [R, classes + 1], with the background last
    deltas: Tensor  # [R, classes, 4], or [R, 1, 4] for all classes


class BoxHeadLoss(NamedTuple):
    """Box losses, and the sampled RoIs and features that the mask head reuses."""

    terms: dict[str, Tensor]
    samples: Samples
    rows: Tensor  # the samples that are not padding, as indices for `Samples.select`
    features: Tensor  # the output of `head` for these rows


@register
class TwoFCHead(nn.Layer):
    """Two fully connected layers on the pooled features of each RoI."""

    def __init__(
        self, in_channel: Count = 256, out_channel: Count = 1024, resolution: Count = 7
    ) -> None:
        super().__init__()
        self.in_features = in_channel * resolution**2
        self.fc6 = nn.Linear(self.in_features, out_channel, XavierUniform(fan_out=self.in_features))
        self.fc7 = nn.Linear(out_channel, out_channel, XavierUniform())
        self.out_shape = [ShapeSpec(out_channel)]

    @classmethod
    def from_config(
        cls, _: Mapping[str, Any], input_shape: Sequence[ShapeSpec], resolution: int
    ) -> dict[str, Any]:
        return {"in_channel": input_shape[0].channels, "resolution": resolution}

    def forward(self, roi_features: Tensor) -> Tensor:
        return F.relu(self.fc7(F.relu(self.fc6(roi_features.reshape([-1, self.in_features])))))


def make_box_predictors(channels: int, classes: int, boxes: int) -> tuple[nn.Layer, nn.Layer]:
    return (
        per_class(nn.Linear(channels, classes + 1, Normal(std=0.01)), after=1),
        nn.Linear(channels, boxes * 4, Normal(std=0.001)),
    )


@dataclass(frozen=True)
class BoxRegression:
    """A box head's regression loss: L1 on the deltas, or else an `iou_loss` times `scale`."""

    iou_loss: IoULoss | None = None
    scale: float = 1.0

    @classmethod
    def of(cls, bbox_loss: Any, loss_normalize_pos: bool, num_classes: int) -> BoxRegression:
        if bbox_loss is not None and not hasattr(bbox_loss, "averages"):
            raise ConfigError("bbox_loss must be GIoULoss, DIouLoss or SIoULoss.", key="bbox_loss")
        return cls(bbox_loss, 1 if loss_normalize_pos else num_classes)

    def __call__(self, deltas: Tensor, target_deltas: Tensor, positive: Tensor) -> Tensor:
        """The sum over the `positive` rows."""
        if self.iou_loss is None:
            return ((deltas - target_deltas).abs().sum(axis=1) * positive).sum()
        # PaddleDetection compares the deltas as boxes around a unit square, with fixed weights.
        unit, mask = constant([[-0.5, -0.5, 0.5, 0.5]]), positive.unsqueeze(1)
        boxes, target_boxes = (
            apply_deltas(unit, values * mask, (10, 10, 5, 5)) for values in (deltas, target_deltas)
        )
        total = (self.iou_loss(boxes, target_boxes) * positive).sum() * self.scale
        return total / positive.sum().clip(min=1) if self.iou_loss.averages else total


def box_losses(
    logits: Tensor,
    deltas: Tensor,
    samples: Samples,
    targets: Targets,
    weights: DeltaWeights,
    regression: BoxRegression,
) -> dict[str, Tensor]:
    """`logits` and `deltas` have the layout of `BoxHeadOutputs`, with a row for each sample."""
    with full_precision():
        logits, deltas = to_float32(logits), to_float32(deltas)
        labels = samples.gather_gt(targets.labels)
        background = paddle.full_like(labels, logits.shape[1] - 1)
        classes = paddle.where(samples.positive, labels, background)
        class_losses = F.cross_entropy(logits, classes.unsqueeze(1), reduction="none").flatten()
        delta_index = labels.clip(max=deltas.shape[1] - 1)
        rows = paddle.arange(len(labels))
        deltas = paddle.gather_nd(deltas, paddle.stack([rows, delta_index], axis=1))
        target_deltas = get_deltas(samples.boxes, samples.gather_gt(targets.boxes), weights)
        valid, positive = samples.valid.astype("float32"), samples.positive.astype("float32")
        if targets.ignored is not None:
            images = samples.gt_index // targets.labels.shape[1]
            regions = Ignored(*(paddle.gather(part, images) for part in targets.ignored))
            is_ignored = ignored_classes(regions, split_edges(samples.boxes.unsqueeze(1)))
            discount = softmax_discount(logits, is_ignored.squeeze(1))
            class_losses = class_losses - discount * (1 - positive)
        count = valid.sum().clip(min=1)
        return {
            "loss_bbox_cls": (class_losses * valid).sum() / count,
            "loss_bbox_reg": regression(deltas, target_deltas, positive) / count,
        }


class RoIHead(nn.Layer):
    """The base of the heads that pool features for each proposal, and learn from some of them."""

    __shared__: tuple[str, ...] = ("num_classes",)
    __inject__ = ("head", "bbox_assigner", "bbox_loss")
    from_config = from_input_shape(shapes="levels")

    def __init__(
        self,
        levels: Sequence[ShapeSpec],
        roi_extractor: RoIAlign = RoIAlign(),  # noqa: B008
        bbox_assigner: BBoxAssigner = component("BBoxAssigner"),
        num_classes: Count = 80,
        bbox_loss: IoULoss | None = None,
        loss_normalize_pos: bool = False,
    ) -> None:
        super().__init__()
        self.levels, self.num_classes = levels, num_classes
        self.roi_extractor, self.assigner = roi_extractor.for_levels(levels), bbox_assigner
        self.regression = BoxRegression.of(bbox_loss, loss_normalize_pos, num_classes)

    def build(self, head: Blueprint[nn.Layer], **context: int) -> Any:
        """The layers between the pooled features and the predictors."""
        return head(input_shape=self.levels, resolution=self.roi_extractor.resolution, **context)


@register
class BBoxHead(RoIHead):
    """Predicts a score and a box for each class of each RoI."""

    def __init__(
        self,
        head: Blueprint[nn.Layer],
        with_pool: bool = False,
        bbox_weight: DeltaWeights = (10, 10, 5, 5),
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        self.head, self.with_pool, self.delta_weights = self.build(head), with_pool, bbox_weight
        self.bbox_score, self.bbox_delta = make_box_predictors(
            self.head.out_shape[0].channels, self.num_classes, boxes=self.num_classes
        )
        per_class(self.bbox_delta, each=4)

    def forward(self, features: list[Tensor], proposals: RoIs, im_shape: Tensor) -> BoxHeadOutputs:
        logits, deltas = self._predict(self.head(self.roi_extractor(features, proposals)))
        return BoxHeadOutputs(proposals, F.softmax(to_float32(logits)), to_float32(deltas))

    def loss(self, features: list[Tensor], proposals: Tensor, batch: Batch) -> BoxHeadLoss:
        """`proposals` [B, M, 4] are padded with empty boxes."""
        samples = self.assigner(proposals, batch.targets)
        rois = self.roi_extractor.distribute(samples.boxes)
        roi_features = self.head(self.roi_extractor.pool(features, rois))
        logits, deltas = self._predict(roi_features)
        pooled = samples.select(rois.rows)
        terms = box_losses(
            logits, deltas, pooled, batch.targets, self.delta_weights, self.regression
        )
        return BoxHeadLoss(terms, samples, rois.rows, roi_features)

    def _predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        self._check_pooling(x)
        if self.with_pool:
            x = F.adaptive_avg_pool2d(x, 1).squeeze([2, 3])
        return self.bbox_score(x), self.bbox_delta(x).reshape([-1, self.num_classes, 4])

    @paddle.jit.not_to_static
    def _check_pooling(self, roi_features: Tensor) -> None:
        if self.with_pool != (len(roi_features.shape) == 4):
            raise ConfigError(
                f"With a {type(self.head).__name__}, set BBoxHead.with_pool to "
                f"{str(not self.with_pool).lower()}."
            )


@register
@dataclass(frozen=True)
class RCNNBox:
    """Decodes a box head's deltas. `prior_box_var` must equal the head's (last) `bbox_weight`."""

    prior_box_var: DeltaWeights = (10, 10, 5, 5)

    def __call__(self, outputs: BoxHeadOutputs, im_shape: Tensor) -> Tensor:
        return decode_boxes(outputs.rois, outputs.deltas, self.prior_box_var, im_shape)
