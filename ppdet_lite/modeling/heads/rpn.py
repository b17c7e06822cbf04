"""The region proposal network (Ren et al., 2015)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import paddle
from paddle import Tensor, nn
from paddle.vision.ops import generate_proposals

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, Fraction, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.anchors import AnchorGenerator, join_anchors
from ppdet_lite.modeling.assigners.sampling import RPNTargetAssign, gather_rows
from ppdet_lite.modeling.boxes import split_edges
from ppdet_lite.modeling.deltas import get_deltas
from ppdet_lite.modeling.detector import ShapeSpec, from_input_shape
from ppdet_lite.modeling.layers.init import predictor
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.losses.classification import cross_entropy_with_logits
from ppdet_lite.modeling.losses.ignored import ignored_classes
from ppdet_lite.modeling.losses.regression import SmoothL1Loss
from ppdet_lite.modeling.rois import RoIs, has_area
from ppdet_lite.modeling.tensors import topk

_PADDING_LOGIT = -1e30


class RPNOutputs(NamedTuple):
    """The outputs for one feature map, with A anchors per position."""

    logits: Tensor  # [B, A, H, W]
    deltas: Tensor  # [B, A * 4, H, W]
    anchors: Tensor  # [H * W * A, 4]


@dataclass(frozen=True)
class ProposalGenerator:
    """Runs NMS on each level's top boxes, then keeps each image's top ones over all levels."""

    pre_nms_top_n: Count = 12000
    post_nms_top_n: Count = 2000
    nms_thresh: Fraction = 0.5
    min_size: NonNegative = 0.1
    eta: Literal[1] = 1
    topk_after_collect: bool = False  # ignored: both ways give the same proposals

    def __call__(self, levels: list[RPNOutputs], im_shape: Tensor) -> RoIs:
        """An image without proposals gets an empty box, since some operators fail on zero rows."""
        boxes = self.padded(levels, im_shape)
        is_first = paddle.arange(paddle.shape(boxes)[1]) == 0
        is_kept = has_area(boxes).squeeze(2) | is_first
        counts = is_kept.astype("int64").sum(axis=1).astype("int32")
        return RoIs(paddle.gather_nd(boxes, paddle.nonzero(is_kept)), counts)

    def padded(self, levels: list[RPNOutputs], im_shape: Tensor) -> Tensor:
        """[B, M, 4]: each image's proposals, followed by empty boxes."""
        per_level = min(self.pre_nms_top_n, self.post_nms_top_n)
        proposals = [self._level_proposals(level, im_shape, per_level) for level in levels]
        boxes = paddle.concat([proposal[0] for proposal in proposals])
        logits = paddle.concat([proposal[1] for proposal in proposals]).reshape([-1])
        rows, is_valid = _padded_rows(
            paddle.stack([proposal[2] for proposal in proposals]), per_level
        )
        logits = paddle.gather_nd(logits, rows.unsqueeze(2))
        is_valid = is_valid & (logits > _PADDING_LOGIT)  # which a NaN is not
        logits = paddle.where(is_valid, logits, paddle.full_like(logits, _PADDING_LOGIT))
        limit = min(self.post_nms_top_n, per_level * len(levels))
        keys, best = topk(_sort_keys(logits, limit), limit)
        boxes = paddle.gather_nd(boxes, paddle.index_sample(rows, best).unsqueeze(2))
        return boxes * (keys > _PADDING_LOGIT).astype("float32").unsqueeze(2)

    def _level_proposals(
        self, level: RPNOutputs, im_shape: Tensor, per_level: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The boxes and logits of all images, and each image's number, which is at least one."""
        boxes, logits, counts = generate_proposals(
            level.logits,
            level.deltas,
            im_shape,
            level.anchors,
            paddle.ones_like(level.anchors),
            self.pre_nms_top_n,
            per_level,
            self.nms_thresh,
            self.min_size,
            return_rois_num=True,
        )
        # Paddle 2's static graphs give the counts no dimension.
        return boxes, logits, _declare_int32(counts).astype("int64").reshape([-1])


def _padded_rows(counts: Tensor, per_level: int) -> tuple[Tensor, Tensor]:
    """Each image's rows [B, levels * per_level] among all proposals, and false for padding.

    The proposals go by level and then by image, as their `counts` [levels, B] do.
    """
    starts = paddle.cumsum(counts.reshape([-1])).reshape([counts.shape[0], -1]) - counts
    indices = paddle.arange(per_level, dtype="int64")
    is_valid = indices < counts.transpose([1, 0]).unsqueeze(2)
    rows = (starts.transpose([1, 0]).unsqueeze(2) + indices) * is_valid.astype("int64")
    width = counts.shape[0] * per_level
    return rows.reshape([-1, width]), is_valid.reshape([-1, width])


def _sort_keys(logits: Tensor, limit: int) -> Tensor:
    """The logits, unless all proposals are kept: then `use_random: false` needs their order."""
    is_valid = logits > _PADDING_LOGIT
    keeps_all = is_valid.astype("int64").sum(axis=1, keepdim=True) <= limit
    in_order = paddle.zeros_like(logits) - paddle.arange(logits.shape[1], dtype="float32")
    return paddle.where(is_valid & keeps_all, in_order, logits)


@paddle.jit.not_to_static
def _declare_int32(counts: Any) -> Tensor:
    """Paddle 3's static graphs type the proposal counts as floats, and fail to read them."""
    if hasattr(counts, "set_type"):
        counts.set_type(counts.astype("int32").type())
    return counts


@register
class RPNHead(nn.Layer):
    """Predicts an objectness logit and box deltas for each anchor."""

    __inject__ = ("loss_rpn_bbox",)
    from_config = from_input_shape(shapes="levels")

    def __init__(
        self,
        levels: Sequence[ShapeSpec],
        anchor_generator: AnchorGenerator = AnchorGenerator(),  # noqa: B008
        rpn_target_assign: RPNTargetAssign = RPNTargetAssign(),  # noqa: B008
        train_proposal: ProposalGenerator = ProposalGenerator(),
        test_proposal: ProposalGenerator = ProposalGenerator(),
        loss_rpn_bbox: SmoothL1Loss | None = None,
    ) -> None:
        super().__init__()
        self.box_loss = loss_rpn_bbox or SmoothL1Loss(beta=0)
        if not isinstance(self.box_loss, SmoothL1Loss):
            raise ConfigError("loss_rpn_bbox must be SmoothL1Loss.", key="loss_rpn_bbox")
        anchor_generator.check_strides([level.stride for level in levels])
        self.anchor_generator, self.assigner = anchor_generator, rpn_target_assign
        self.train_proposal, self.test_proposal = train_proposal, test_proposal
        channels = levels[0].channels
        self.rpn_feat = nn.Sequential(("rpn_conv", predictor(channels, channels, 3)))
        self.rpn_rois_score = predictor(channels, anchor_generator.per_point, 1)
        self.rpn_rois_delta = predictor(channels, anchor_generator.per_point * 4, 1)

    def forward(self, features: list[Tensor]) -> list[RPNOutputs]:
        return [self._run_level(index, features[index]) for index in range(len(features))]

    def _run_level(self, index: int, feature: Tensor) -> RPNOutputs:
        hidden = ops.activate(self.rpn_feat(feature), "relu")
        logits, deltas = self.rpn_rois_score(hidden), self.rpn_rois_delta(hidden)
        with full_precision():
            anchors = self.anchor_generator(index, feature)
        return RPNOutputs(to_float32(logits), to_float32(deltas), anchors)

    def loss(self, levels: list[RPNOutputs], targets: Targets) -> dict[str, Tensor]:
        samples = self.assigner(paddle.concat([level.anchors for level in levels]), targets)
        logits = gather_rows(join_anchors([level.logits for level in levels], 1), samples.indices)
        deltas = gather_rows(join_anchors([level.deltas for level in levels], 4), samples.indices)
        positive = samples.positive.astype("float32").unsqueeze(2)
        valid = samples.valid.astype("float32").unsqueeze(2)
        if targets.ignored is not None:
            is_ignored = ignored_classes(targets.ignored, split_edges(samples.boxes))
            valid = valid * paddle.maximum(positive, _is_background(logits, is_ignored))
        target_deltas = get_deltas(samples.boxes, samples.gather_gt(targets.boxes), (1, 1, 1, 1))
        objectness_losses = cross_entropy_with_logits(logits, positive)
        count = self.assigner.batch_size_per_im * len(targets.counts)
        return {
            "loss_rpn_cls": (objectness_losses * valid).sum() / count,
            "loss_rpn_reg": (self.box_loss(deltas, target_deltas) * positive).sum() / count,
        }


def _is_background(logits: Tensor, is_ignored: Tensor) -> Tensor:
    """1 for an anchor that may be learnt as background.

    It is 0 where all classes are ignored, and where some are and the objectness is above 0.5.
    Without that last condition, data whose sources all lack a class would have no background.
    """
    is_unknown = is_ignored.min(axis=2, keepdim=True)
    is_likely = is_ignored.max(axis=2, keepdim=True) * (logits > 0).astype("float32")
    return 1 - paddle.maximum(is_unknown, is_likely)
