"""One-to-one matching of queries to ground truth at minimum cost (Carion et al., 2020)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.config import Fraction, NonNegative, register
from ppdet_lite.modeling.assigners.parts import OBJECTS_AT_ONCE, in_parts
from ppdet_lite.modeling.boxes import Edges, generalized_iou
from ppdet_lite.modeling.losses.classification import cross_entropy_with_logits
from ppdet_lite.modeling.queries import DecoderOutputs, GroundTruth, Matches
from ppdet_lite.modeling.tensors import topk

_Term = Literal["class", "bbox", "giou", "mask", "dice"]
_COEFFICIENTS: Mapping[_Term, float] = {"class": 1, "bbox": 5, "giou": 2, "mask": 1, "dice": 1}


@register
class HungarianMatcher:
    """Matches each decoder layer separately. The costs of all are copied to the host at once.

    The costs `mask` and `dice` count only `with_mask`.
    """

    __shared__ = ("use_focal_loss", "with_mask")

    def __init__(
        self,
        matcher_coeff: Mapping[_Term, NonNegative] | None = None,
        use_focal_loss: bool = False,
        alpha: Fraction = 0.25,
        gamma: NonNegative = 2.0,
        with_mask: bool = False,
    ) -> None:
        self.with_mask = with_mask
        self.coefficients = {**_COEFFICIENTS, **(matcher_coeff or {})}
        self.use_focal_loss, self.alpha, self.gamma = use_focal_loss, alpha, gamma

    def __call__(self, outputs: DecoderOutputs, gt: GroundTruth) -> Matches:
        from scipy.optimize import linear_sum_assignment  # late, since it takes half a second

        layers, images, queries, _ = outputs.boxes.shape
        if not any(gt.counts):
            return Matches(*np.zeros((2, layers, 0), np.int64))
        with paddle.no_grad():
            [table] = in_parts(
                lambda rows: [self._costs(outputs, gt, rows)],
                OBJECTS_AT_ONCE * images,
                _valid_rows(gt),
            )
            if self.with_mask:
                with_objects = np.flatnonzero(gt.counts).tolist()
                table += paddle.concat([self._mask_costs(outputs, gt, n) for n in with_objects])
        costs = table.numpy().reshape(-1, layers, queries)
        # If a cost is not finite, neither is the loss, and the engine reports that.
        costs = np.nan_to_num(costs, copy=False, nan=0, posinf=0, neginf=0)
        per_image = []
        for image, cost in enumerate(np.split(costs, np.cumsum(gt.counts)[:-1])):
            pairs = np.array([linear_sum_assignment(cost[:, layer]) for layer in range(layers)])
            per_image.append(pairs + np.array([[gt.labels.shape[1]], [queries]]) * image)
        pairs = np.concatenate(per_image, axis=2).astype(np.int64)
        return Matches(queries=pairs[:, 1], gt_index=pairs[:, 0])

    def _costs(self, outputs: DecoderOutputs, gt: GroundTruth, rows: Tensor) -> Tensor:
        """[rows, L * Q]: the cost of each of these objects for each query of its image."""
        images = rows // gt.labels.shape[1]
        labels = paddle.gather(gt.labels.flatten(), rows)
        gt_boxes = paddle.split(paddle.gather(gt.boxes.flatten(0, 1), rows), 4, axis=1)
        by_image = outputs.boxes.transpose([3, 1, 0, 2]).flatten(2)
        predicted = [paddle.gather(coordinate, images) for coordinate in paddle.unbind(by_image)]
        distance = paddle.add_n([(a - b).abs() for a, b in zip(predicted, gt_boxes, strict=True)])
        return (
            self._class_costs(outputs.logits, images, labels) * self.coefficients["class"]
            + distance * self.coefficients["bbox"]
            - generalized_iou(_edges(predicted), _edges(gt_boxes)) * self.coefficients["giou"]
        )

    def _mask_costs(self, outputs: DecoderOutputs, gt: GroundTruth, image: int) -> Tensor:
        """[objects, L * Q]: the cross entropy and the dice loss of all of an image's pairs."""
        assert gt.masks is not None and outputs.mask_coefficients is not None
        weights = outputs.mask_coefficients[:, image].flatten(0, 1)
        prototypes = gt.masks.prototypes[image]
        targets, logits = gt.masks.targets[image, : gt.counts[image]], weights @ prototypes
        as_background = cross_entropy_with_logits(logits, paddle.zeros_like(logits)).sum(1)
        entropy = (as_background - targets @ prototypes.T @ weights.T) / logits.shape[1]
        probabilities = F.sigmoid(logits)
        intersection = paddle.matmul(targets, probabilities, transpose_y=True)
        dice = 1 - (2 * intersection + 1) / (
            targets.sum(1, keepdim=True) + probabilities.sum(1) + 1
        )
        has_mask = (gt.masks.weights[image, : gt.counts[image]] > 0).astype("float32")
        costs = entropy * self.coefficients["mask"] + dice * self.coefficients["dice"]
        return costs * has_mask.unsqueeze(1)

    def _class_costs(self, logits: Tensor, images: Tensor, labels: Tensor) -> Tensor:
        scores = logits if self.use_focal_loss else F.softmax(logits)
        by_class = scores.transpose([1, 3, 0, 2]).flatten(2).flatten(0, 1)
        scores = paddle.gather(by_class, images * logits.shape[3] + labels)
        if not self.use_focal_loss:
            return -scores
        p = F.sigmoid(scores)
        positive_cost = (1 - p) ** self.gamma * paddle.log(p + 1e-8) * -self.alpha
        return positive_cost + p**self.gamma * paddle.log(1 - p + 1e-8) * (1 - self.alpha)


def _valid_rows(gt: GroundTruth) -> Tensor:
    """The objects' flat indices into [B, N], in order. `nonzero` would wait for the device."""
    valid = gt.valid.flatten().astype("float32")
    _, rows = topk(valid * paddle.arange(valid.shape[0], 0, -1, "float32"), sum(gt.counts))
    return rows


def _edges(box: list[Tensor]) -> Edges:
    x, y, width, height = box
    half_width, half_height = F.relu(width) * 0.5, F.relu(height) * 0.5
    return x - half_width, y - half_height, x + half_width, y + half_height
