"""Mask RT-DETR's loss: DETR's, and Mask2Former's losses of masks (Cheng et al., 2022)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import paddle
from paddle import Tensor

from ppdet_lite.batches import Batch
from ppdet_lite.config import Between, Count, Fraction, NonNegative, register
from ppdet_lite.modeling.assigners.masks import has_mask
from ppdet_lite.modeling.losses.classification import cross_entropy_with_logits
from ppdet_lite.modeling.losses.masks import FULL_COVERAGE, dice_loss, mask_targets
from ppdet_lite.modeling.losses.pairs import Pairs, count_over_ranks
from ppdet_lite.modeling.losses.set_prediction import DETRLoss
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, MaskSamples
from ppdet_lite.modeling.tensors import topk, upload

_Term = Literal["class", "bbox", "giou", "mask", "dice"]
_COEFFICIENTS: Mapping[_Term, float] = {"class": 4, "bbox": 5, "giou": 2, "mask": 5, "dice": 5}
_POINTS_FOR_QUANTILE = 512


@register
class MaskDINOLoss(DETRLoss):
    """Masks are compared at `num_sample_points` of the prototypes' pixels, drawn for each step.

    The share `important_sample_ratio` of a mask's loss goes to the points whose logits are nearest
    to 0. They are that share of all points, divided by `oversample_ratio`. With a `vfl_iou_type` of
    `mask`, the last layer's scores learn the IoU of the masks, not of the boxes.
    """

    __shared__ = (*DETRLoss.__shared__, "num_sample_points")

    def __init__(
        self,
        loss_coeff: Mapping[_Term, NonNegative] | None = None,
        vfl_iou_type: Literal["bbox", "mask"] = "bbox",
        num_sample_points: Count = 12544,
        oversample_ratio: Annotated[float, Between(1)] = 3.0,
        important_sample_ratio: Fraction = 0.75,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        self.coefficients |= {**_COEFFICIENTS, **(loss_coeff or {})}
        self.vfl_iou_type, self.num_sample_points = vfl_iou_type, num_sample_points
        self.oversample_ratio, self.important_ratio = oversample_ratio, important_sample_ratio

    def sample_masks(self, batch: Batch, prototypes: Tensor) -> MaskSamples:
        planes = mask_targets(batch, batch.images.image.shape[2] // prototypes.shape[2])
        pixels = math.prod(planes.shape[1:])
        points = np.random.permutation(pixels)[: self.num_sample_points]
        is_object = np.arange(batch.targets.labels.shape[1]) < np.c_[list(batch.targets.counts)]
        values = np.zeros((*is_object.shape, len(points)), np.uint8)
        values[is_object] = planes.reshape(-1, pixels)[:, points]
        is_masked = has_mask(batch.targets)
        coverage, indices, weights = upload(values, points.astype(np.int32), is_masked)
        objects, masks = (
            count_over_ranks(int(one.sum()), batch.mean_over_ranks)
            for one in (is_object, is_masked)
        )
        weights = weights.astype("float32") * (objects / masks)
        # Paddle 2 gets the gradient of a gather wrong along any axis but the first.
        by_pixel = prototypes.flatten(2).transpose([2, 0, 1])
        sampled = paddle.gather(by_pixel, indices).transpose([1, 2, 0])
        return MaskSamples(sampled, coverage.astype("float32") / FULL_COVERAGE, weights)

    def _losses_by_layer(
        self, outputs: DecoderOutputs, pairs: Pairs, gt: GroundTruth, num_boxes: Tensor
    ) -> dict[str, Tensor]:
        assert gt.masks is not None and outputs.mask_coefficients is not None
        by_layer = [outputs.boxes.shape[0], sum(pairs.counts), -1]
        targets = paddle.gather(gt.masks.targets.flatten(0, 1), pairs.objects).reshape(by_layer)
        of_objects = paddle.gather(gt.masks.weights.flatten(), pairs.objects).reshape(by_layer[:2])
        counts = {image: count for image, count in enumerate(pairs.counts) if count}
        weights = pairs.rows(outputs.mask_coefficients).reshape(by_layer)
        parts = zip(weights.split(list(counts.values()), axis=1), counts, strict=True)
        logits = paddle.concat([one @ gt.masks.prototypes[n] for one, n in parts], axis=1)
        ious = pairs.ious(outputs.boxes)
        if self.vfl_iou_type == "mask":
            of_masks = _mask_ious(logits[-1:].detach(), targets[-1:])
            of_masks = paddle.where(of_objects[-1:] > 0, of_masks, ious[-1:])
            ious = paddle.concat([ious[:-1], of_masks]) if len(ious) > 1 else of_masks
        point_weights = self._point_weights(logits.detach())
        of_pairs = {
            "mask": (cross_entropy_with_logits(logits, targets) * point_weights).mean(2),
            "dice": dice_loss(logits, targets, point_weights),
        }
        return self._class_and_box_losses(outputs, pairs, ious, num_boxes) | {
            f"loss_{key}": (losses * of_objects).sum(1) * self.coefficients[key] / num_boxes
            for key, losses in of_pairs.items()
        }

    def _point_weights(self, logits: Tensor) -> Tensor:
        """Each point's weight, with a mean of 1: how often Mask2Former would draw it."""
        certainty = logits.abs()
        some = certainty[:, :, :_POINTS_FOR_QUANTILE]  # the points are in random order
        count = math.ceil(some.shape[2] * self.important_ratio / self.oversample_ratio)
        lowest, _ = topk(some, max(count, 1), largest=False)
        is_uncertain = (certainty <= lowest[:, :, -1:]).astype("float32")
        share = is_uncertain.mean(2, keepdim=True).clip(1 / logits.shape[2])
        return is_uncertain * (self.important_ratio / share) + (1 - self.important_ratio)


def _mask_ious(logits: Tensor, targets: Tensor) -> Tensor:
    predicted, true = (logits > 0).astype("float32"), (targets > 0.5).astype("float32")
    intersection = (predicted * true).sum(2)
    return (intersection + 0.01) / ((predicted + true).sum(2) - intersection + 0.01)
