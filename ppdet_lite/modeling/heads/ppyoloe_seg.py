"""PP-YOLOE's head with masks, which it makes from prototypes as YOLACT does."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Candidates, Images, Losses
from ppdet_lite.columns import MASKS
from ppdet_lite.config import Count, Epochs, Fraction, NonNegative, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners.masks import has_mask
from ppdet_lite.modeling.assigners.matching import Assignment
from ppdet_lite.modeling.grid import GridOutputs, join_points
from ppdet_lite.modeling.heads.ppyoloe import PPYOLOEHead
from ppdet_lite.modeling.heads.target_settings import TargetSettings
from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.losses.class_weights import weigh_positives
from ppdet_lite.modeling.losses.classification import cross_entropy_with_logits
from ppdet_lite.modeling.losses.masks import FULL_COVERAGE, mask_targets
from ppdet_lite.modeling.nms import gather_kept
from ppdet_lite.modeling.prototypes import PrototypeMasks
from ppdet_lite.modeling.tensors import arange, constant, upload
from ppdet_lite.tasks import InstanceSegmentation
from ppdet_lite.transforms.reading import warn_once

_LEGACY_SIDE = 640


class SegOutputs(NamedTuple):
    """The head's float32 outputs."""

    detection: GridOutputs
    coefficients: Tensor  # [B, M, K]
    prototypes: Tensor  # [B, K, h, w], at half the stride of the finest level


@register
class PPYOLOEInsHead(PPYOLOEHead):
    """The mask loss has the weight of the IoU loss.

    `legacy_targets` trains masks as PaddleDetection does, which is right only at 640 x 640 pixels:
    it places the boxes as if every input had that size, and samples one pixel of each cell.
    That is the default only in PaddleDetection's configs, whose TrainReader has Poly2Mask.
    """

    __shared__ = (*PPYOLOEHead.__shared__, "width_mult", "TrainReader")
    task = InstanceSegmentation()
    recommended = MappingProxyType({"legacy_targets": False})

    def __init__(
        self,
        num_masks: Count = 32,
        num_protos: Count = 256,
        width_mult: NonNegative = 1.0,
        mask_thr_binary: Fraction = 0.5,
        legacy_targets: bool | None = None,
        static_assigner_epoch: Epochs = -1,
        TrainReader: Mapping[str, Any] | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(static_assigner_epoch=static_assigner_epoch, **inherited)
        if legacy_targets is None:
            legacy_targets = TargetSettings(TrainReader, "Poly2Mask").is_listed
        self.threshold, self.legacy_targets = mask_thr_binary, legacy_targets
        self.loss_weights["loss_mask"] = self.loss_weights["loss_iou"]
        self.stem_ins = self.make_stems()
        self.pred_ins = nn.LayerList(ops.Conv2D(one, num_masks, 3, 1, 1) for one in self.widths)
        width = max(int(num_protos * width_mult), 1)
        self.proto = nn.Sequential(
            ("conv1", ConvNorm(self.widths[-1], width, 3, act="silu")),
            ("upsample", nn.Conv2DTranspose(width, width, 2, 2)),
            ("conv2", ConvNorm(width, width, 3, act="silu")),
            ("conv3", ConvNorm(width, num_masks, act="silu")),
        )

    def forward(self, features: Sequence[Tensor]) -> SegOutputs:  # type: ignore[override]
        maps = []
        for level, x in enumerate(features):
            maps.append(self.pred_ins[level](self.stem_ins[level](x, ops.channel_means(x)) + x))
        detection, prototypes = PPYOLOEHead.forward(self, features), self.proto(features[-1])
        with full_precision():
            return SegOutputs(detection, join_points(maps), to_float32(prototypes))

    def candidates(self, outputs: SegOutputs, images: Images) -> Candidates:  # type: ignore[override]
        return PPYOLOEHead.candidates(self, outputs.detection, images)

    def columns(
        self, outputs: SegOutputs, rows: Tensor, indices: Tensor, images: Images
    ) -> dict[str, PrototypeMasks]:
        kept = gather_kept(outputs.coefficients, indices)
        return {MASKS: PrototypeMasks(kept, outputs.prototypes, images, self.threshold, True)}

    def loss(self, outputs: SegOutputs, batch: Batch) -> Losses:  # type: ignore[override]
        assignment = self.assign(outputs.detection, batch)
        losses = super().loss(outputs.detection, batch, assignment=assignment)
        losses.terms["loss_mask"] = self._mask_loss(outputs, assignment, batch)
        return losses

    def _mask_loss(self, outputs: SegOutputs, assignment: Assignment, batch: Batch) -> Tensor:
        """Of each positive whose object has a mask, the mean cross entropy within its box."""
        counts, size = batch.targets.counts, outputs.coefficients.shape[1]
        _, _, height, width = outputs.prototypes.shape
        planes = mask_targets(batch, self.strides[-1] // 2, at_corners=self.legacy_targets)
        planes = np.concatenate([planes, np.zeros((1, height, width), np.uint8)])
        targets, is_masked = upload(planes, has_mask(batch.targets).ravel().astype(np.uint8))
        is_masked = is_masked.astype("float32").gather(assignment.gt_index)
        rows, columns = self._box_weights(assignment.boxes, batch, height, width)
        images = assignment.points // size
        coefficients = outputs.coefficients.flatten(0, 1).gather(assignment.points)
        objects = assignment.gt_index % batch.targets.valid.shape[1]
        positive_weights = weigh_positives(assignment.valid * is_masked, assignment.labels, batch)
        limits, totals = _positives_per_image(counts, len(images), size), []
        for image, prototypes in enumerate(outputs.prototypes.flatten(2).unbind()):
            # An image's positives are consecutive. Rows beyond them get no weight.
            own_weights = positive_weights * (images == image).astype("float32")
            first = (assignment.valid * (images < image).astype("float32")).sum().astype("int64")
            own = arange(limits[image]) + first
            own, is_used = own % len(images), (own < len(images)).astype("float32")
            logits = paddle.matmul(coefficients.gather(own), prototypes)
            index = objects.gather(own).clip(max=counts[image]) + sum(counts[:image])
            coverage = targets.gather(index).astype("float32") / FULL_COVERAGE
            losses = cross_entropy_with_logits(logits.reshape([-1, height, width]), coverage)
            by_column = paddle.matmul(rows.gather(own).unsqueeze(1), losses).squeeze(1)
            weights = columns.gather(own) * (own_weights.gather(own) * is_used).unsqueeze(1)
            totals.append((by_column * weights).sum())
        masked = assignment._replace(quality=assignment.quality * is_masked)
        return paddle.add_n(totals) / self.loss_normalizer(masked, batch)

    def _box_weights(self, boxes: Tensor, batch: Batch, height: int, width: int) -> list[Tensor]:
        """[P, height] and [P, width], whose product averages over the cells of each box."""
        input_size = batch.images.image.shape[2:]
        if self.legacy_targets and input_size != [_LEGACY_SIDE] * 2:
            warn_once(
                f"PaddleDetection's mask targets are right only for images of {_LEGACY_SIDE} x "
                f"{_LEGACY_SIDE} pixels. Set PPYOLOEInsHead.legacy_targets to false."
            )
        span = [_LEGACY_SIDE] * 2 if self.legacy_targets else input_size
        x1, y1, x2, y2 = (boxes * constant([width / span[1], height / span[0]] * 2)).split(4, 1)
        weights = []
        for start, end, count in ((y1, y2, height), (x1, x2, width)):
            cells = arange(count, "float32")
            if self.legacy_targets:
                inside, length = ((cells >= start) & (cells < end)).astype("float32"), end - start
            else:  # every cell from which a pixel of the box is interpolated
                inside = ((cells > start - 1.5) & (cells < end + 0.5)).astype("float32")
                length = inside.sum(axis=1, keepdim=True)
            weights.append(inside / length.clip(min=1e-3))
        return weights


def _positives_per_image(counts: Sequence[int], rows: int, size: int) -> list[int]:
    """Each image's share of an assignment's `rows`: as many for each object, up to all `size`."""
    for each in itertools.count(1):
        shares = [max(min(count * each, size), 1) for count in counts]
        if sum(min(count * each, size) for count in counts) >= rows or each >= size:
            break
    return shares
