"""Keypoints at each anchor point of a one-stage detector, as in YOLO-Pose (Maji et al., 2022)."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Images, Losses
from ppdet_lite.columns import KEYPOINTS, Skeleton
from ppdet_lite.columns.skeleton import COCO_SKELETON
from ppdet_lite.config import Count, NonNegative, register
from ppdet_lite.modeling.assigners.matching import Assignment, gather_matched
from ppdet_lite.modeling.detector import from_input_shape
from ppdet_lite.modeling.grid import Grid, join_points
from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.init import predictor
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.losses.class_weights import weigh_positives
from ppdet_lite.modeling.losses.classification import cross_entropy_with_logits
from ppdet_lite.modeling.nms import padded_indices
from ppdet_lite.modeling.tensors import constant

_OFFSET_UNIT = 2  # in strides


@register
class KeypointHead(nn.Layer):
    """For each keypoint, an offset from the anchor point and a score that it would be labelled."""

    __shared__ = ("skeleton",)
    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        in_channels: Sequence[Count],
        skeleton: Skeleton | None = None,
        channels: Count = 64,
        position_weight: NonNegative = 1.0,
        score_weight: NonNegative = 1.0,
    ) -> None:
        super().__init__()
        self.skeleton = skeleton or COCO_SKELETON
        self.loss_weights = {"loss_keypoint": position_weight, "loss_visibility": score_weight}
        self.levels = nn.LayerList(
            nn.Sequential(
                ConvNorm(width, channels, 3, act="swish"),
                ConvNorm(channels, channels, 3, act="swish"),
                predictor(channels, 3 * len(self.skeleton), 1),
            )
            for width in in_channels
        )

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """[B, M, 3 * K]."""
        maps = [self.levels[level](x) for level, x in enumerate(features)]
        with full_precision():
            return join_points(maps)

    def loss(self, outputs: Tensor, grid: Grid, assignment: Assignment, batch: Batch) -> Losses:
        """Where OKS has exp(-e), the loss has log(1 + e), which still pulls a distant point.

        An object without any labelled point adds nothing, not even to the scores.
        """
        points, logits = self._decode(outputs, grid, assignment.points)
        targets = gather_matched(batch.targets.extra[KEYPOINTS], assignment)
        is_labelled = (targets[..., 2] > 0).astype("float32")
        counts = is_labelled.sum(axis=1)
        weights = weigh_positives(assignment.quality * counts.clip(max=1), assignment.labels, batch)
        areas = (assignment.boxes[:, 2:] - assignment.boxes[:, :2]).prod(axis=1, keepdim=True)
        variances = constant([8 * sigma**2 for sigma in self.skeleton.oks_sigmas])
        offsets = points - targets[..., :2]
        errors = (offsets * offsets).sum(axis=2) / (variances * areas.clip(min=1))
        position = ((1 + errors).log() * is_labelled).sum(axis=1) / counts.clip(min=1)
        score = cross_entropy_with_logits(logits, is_labelled)
        normalizer = batch.mean_over_ranks(weights.sum()).clip(min=1.0)
        terms = {"loss_keypoint": position, "loss_visibility": score.mean(axis=1)}
        weighted = {name: (term * weights).sum() / normalizer for name, term in terms.items()}
        return Losses(weighted, self.loss_weights)

    def keypoints(self, outputs: Tensor, grid: Grid, indices: Tensor, images: Images) -> Tensor:
        """[N, K, 3] in the original images' pixels, for the `indices` that NMS kept."""
        kept = padded_indices(indices)
        points, logits = self._decode(outputs, grid, kept)
        ones = paddle.ones_like(outputs[..., :1])
        scales = images.scale_factor.unsqueeze(1) * ones
        y_and_x = paddle.gather(scales.flatten(0, 1), kept).unsqueeze(1)
        x, y = points[..., 0] / y_and_x[..., 1], points[..., 1] / y_and_x[..., 0]
        return paddle.stack([x, y, F.sigmoid(logits)], axis=2)[:-1]

    def _decode(self, outputs: Tensor, grid: Grid, points: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates [P, K, 2] and the logits [P, K] at these anchor points."""
        values = paddle.gather(outputs.flatten(0, 1), points).reshape([-1, len(self.skeleton), 3])
        centers, strides = (one[:, 2:].unsqueeze(1) for one in grid.at(points))
        return centers + values[..., :2] * strides * _OFFSET_UNIT, values[..., 2]
