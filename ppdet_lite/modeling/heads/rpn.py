"""The region proposal network (Ren et al., 2015)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn
from paddle.vision.ops import generate_proposals

from ppdet_lite.batches import Targets
from ppdet_lite.config import Count, Fraction, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.anchors import AnchorGenerator
from ppdet_lite.modeling.assigners.sampling import RPNTargetAssign
from ppdet_lite.modeling.layers import full_precision, predictor
from ppdet_lite.modeling.regions import Regions, deltas_between

_NO_LOGIT = -1e30


class Level(NamedTuple):
    """What the head says about the A anchors of each cell of one feature map."""

    logits: Tensor  # [B, A, H, W]
    deltas: Tensor  # [B, A * 4, H, W]
    anchors: Tensor  # [H * W * A, 4]


@dataclass(frozen=True)
class ProposalGenerator:
    """Suppresses among the best of each level, and keeps an image's best over all levels."""

    pre_nms_top_n: Count = 12000
    post_nms_top_n: Count = 2000
    nms_thresh: Fraction = 0.5
    min_size: NonNegative = 0.1
    eta: Literal[1] = 1
    topk_after_collect: bool = False  # the best of all levels are the same either way

    def __call__(self, levels: list[Level], im_shape: Tensor) -> Regions:
        width = min(self.pre_nms_top_n, self.post_nms_top_n)
        tables = [self._of_level(level, im_shape, width) for level in levels]
        boxes = paddle.concat([table[0] for table in tables], axis=1)
        logits = paddle.concat([table[1] for table in tables], axis=1)
        most = min(self.post_nms_top_n, width * len(levels))
        best, places = paddle.topk(_ranks(logits, most), most, axis=1)
        is_real = best > _NO_LOGIT
        kept = paddle.nonzero(is_real)
        places = paddle.concat([kept[:, :1], paddle.gather_nd(places, kept).unsqueeze(1)], axis=1)
        counts = is_real.astype("int64").sum(axis=1).astype("int32")
        return Regions(paddle.gather_nd(boxes, places), counts)

    def _of_level(self, level: Level, im_shape: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """Boxes [B, width, 4] and logits [B, width], of which an image has at least one."""
        boxes, logits, counts = generate_proposals(
            level.logits,
            level.deltas,
            im_shape,
            level.anchors,
            paddle.ones_like(level.anchors),
            self.pre_nms_top_n,
            width,
            self.nms_thresh,
            self.min_size,
            return_rois_num=True,
        )
        counts = _known_as_int32(counts).astype("int64").reshape([-1, 1])
        places = paddle.arange(width, dtype="int64")
        is_real = places < counts
        rows = (paddle.cumsum(counts, axis=0) - counts + places) * is_real.astype("int64")
        logits = paddle.gather_nd(logits.reshape([-1]), rows.unsqueeze(2))
        logits = paddle.where(is_real, logits, paddle.full_like(logits, _NO_LOGIT))
        return paddle.gather_nd(boxes, rows.unsqueeze(2)), logits


def _ranks(logits: Tensor, most: int) -> Tensor:
    """Where all proposals stay they keep their order, which `use_random: false` samples in."""
    is_real = logits > _NO_LOGIT
    all_stay = is_real.astype("int64").sum(axis=1, keepdim=True) <= most
    return paddle.where(is_real & all_stay, -paddle.ones_like(logits).cumsum(axis=1), logits)


@paddle.jit.not_to_static
def _known_as_int32(counts: Any) -> Tensor:
    """Paddle 3's graphs take the counts of proposals for floats, and fail on reading them."""
    if hasattr(counts, "set_type"):
        counts.set_type(counts.astype("int32").type())
    return counts


@register
class RPNHead(nn.Layer):
    """Says of each anchor whether it holds an object, and how to fit it."""

    def __init__(
        self,
        levels: Sequence[Any],
        anchor_generator: AnchorGenerator = AnchorGenerator(),  # noqa: B008
        rpn_target_assign: RPNTargetAssign = RPNTargetAssign(),  # noqa: B008
        train_proposal: ProposalGenerator = ProposalGenerator(),
        test_proposal: ProposalGenerator = ProposalGenerator(),
    ) -> None:
        super().__init__()
        strides = [level.stride for level in levels]
        if list(anchor_generator.strides) != strides:
            raise ConfigError(
                f"the feature maps have the strides {strides}. Set anchor_generator.strides to "
                "these.",
                key="anchor_generator",
            )
        self.anchor_generator, self.assigner = anchor_generator, rpn_target_assign
        self.train_proposal, self.test_proposal = train_proposal, test_proposal
        channels = levels[0].channels
        self.rpn_feat = nn.Sequential(("rpn_conv", predictor(channels, channels, 3)))
        self.rpn_rois_score = predictor(channels, anchor_generator.per_cell, 1)
        self.rpn_rois_delta = predictor(channels, anchor_generator.per_cell * 4, 1)

    @classmethod
    def from_config(cls, _: Mapping[str, Any], input_shape: Sequence[Any]) -> dict[str, Any]:
        return {"levels": input_shape}

    def forward(self, features: list[Tensor]) -> list[Level]:
        return [self._level(index, features[index]) for index in range(len(features))]

    def _level(self, index: int, feature: Tensor) -> Level:
        hidden = ops.activate(self.rpn_feat(feature), "relu")
        logits, deltas = self.rpn_rois_score(hidden), self.rpn_rois_delta(hidden)
        with full_precision():
            anchors = self.anchor_generator(index, feature)
        return Level(logits.astype("float32"), deltas.astype("float32"), anchors)

    def loss(self, levels: list[Level], targets: Targets) -> dict[str, Tensor]:
        anchors = paddle.concat([level.anchors for level in levels])
        samples = self.assigner(anchors, targets)
        rows = paddle.to_tensor(samples.rows)
        places = paddle.stack([paddle.to_tensor(samples.images), rows], axis=1)
        logits = paddle.gather_nd(_by_anchor([level.logits for level in levels], 1), places)
        deltas = paddle.gather_nd(_by_anchor([level.deltas for level in levels], 4), places)
        positive = paddle.to_tensor(samples.positive[:, None], "float32")
        counted = paddle.to_tensor(samples.counted[:, None], "float32")
        boxes = samples.of_objects(targets.boxes)
        goals = deltas_between(paddle.gather(anchors, rows), boxes, (1, 1, 1, 1))
        errors = F.binary_cross_entropy_with_logits(logits, positive, reduction="none")
        count = self.assigner.batch_size_per_im * len(targets.counts)
        return {
            "loss_rpn_cls": (errors * counted).sum() / count,
            "loss_rpn_reg": ((deltas - goals).abs() * positive).sum() / count,
        }


def _by_anchor(maps: list[Tensor], values: int) -> Tensor:
    """[B, anchors of all levels, values]."""
    return paddle.concat([m.transpose([0, 2, 3, 1]).reshape([0, -1, values]) for m in maps], axis=1)
