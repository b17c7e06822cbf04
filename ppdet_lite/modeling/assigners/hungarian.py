"""One query for each object, at the least total cost (Carion et al., 2020)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor
from scipy.optimize import linear_sum_assignment

from ppdet_lite.config import Fraction, NonNegative, register
from ppdet_lite.modeling.boxes import Edges, generalized_iou
from ppdet_lite.modeling.queries import Answers, Matches, Objects

_Term = Literal["class", "bbox", "giou"]
_COEFFICIENTS: Mapping[_Term, float] = {"class": 1.0, "bbox": 5.0, "giou": 2.0}


@register
class HungarianMatcher:
    """Matches every layer on its own, from one table of costs that is copied to the host once."""

    __shared__ = ("use_focal_loss",)

    def __init__(
        self,
        matcher_coeff: Mapping[_Term, NonNegative] | None = None,
        use_focal_loss: bool = False,
        alpha: Fraction = 0.25,
        gamma: NonNegative = 2.0,
    ) -> None:
        self.coefficients = {**_COEFFICIENTS, **(matcher_coeff or {})}
        self.use_focal_loss, self.alpha, self.gamma = use_focal_loss, alpha, gamma

    def __call__(self, answers: Answers, objects: Objects) -> Matches:
        layers, _, queries, _ = answers.boxes.shape
        if not any(objects.counts):
            return Matches(*np.zeros((2, layers, 0), np.int64))
        with paddle.no_grad():
            costs = self._costs(answers, objects).numpy().reshape(-1, layers, queries)
        # The loss will not be finite either, and then the engine says so.
        costs = np.nan_to_num(costs, nan=0, posinf=0, neginf=0)
        of_images = []
        for image, own in enumerate(np.split(costs, np.cumsum(objects.counts)[:-1])):
            pairs = np.array([linear_sum_assignment(own[:, layer]) for layer in range(layers)])
            of_images.append(pairs + np.array([[objects.labels.shape[1]], [queries]]) * image)
        pairs = np.concatenate(of_images, axis=2).astype(np.int64)
        return Matches(queries=pairs[:, 1], objects=pairs[:, 0])

    def _costs(self, answers: Answers, objects: Objects) -> Tensor:
        """[objects, L * Q]: each real object against the queries of its own image."""
        real = objects.is_real()
        images = paddle.to_tensor(np.nonzero(real)[0].astype(np.int64))
        rows = paddle.to_tensor(np.flatnonzero(real).astype(np.int64))
        labels = paddle.gather(objects.labels.flatten(), rows)
        wanted = paddle.split(paddle.gather(objects.boxes.flatten(0, 1), rows), 4, axis=1)
        by_image = answers.boxes.transpose([3, 1, 0, 2]).flatten(2)
        given = [paddle.gather(coordinate, images) for coordinate in paddle.unbind(by_image)]
        distance = paddle.add_n([(a - b).abs() for a, b in zip(given, wanted, strict=True)])
        return (
            self._class_costs(answers.logits, images, labels) * self.coefficients["class"]
            + distance * self.coefficients["bbox"]
            - generalized_iou(_edges(given), _edges(wanted)) * self.coefficients["giou"]
        )

    def _class_costs(self, logits: Tensor, images: Tensor, labels: Tensor) -> Tensor:
        scores = logits if self.use_focal_loss else F.softmax(logits)
        by_class = scores.transpose([1, 3, 0, 2]).flatten(2).flatten(0, 1)
        scores = paddle.gather(by_class, images * logits.shape[3] + labels)
        if not self.use_focal_loss:
            return -scores
        p = F.sigmoid(scores)
        as_object = (1 - p) ** self.gamma * paddle.log(p + 1e-8) * -self.alpha
        return as_object + p**self.gamma * paddle.log(1 - p + 1e-8) * (1 - self.alpha)


def _edges(box: list[Tensor]) -> Edges:
    x, y, width, height = box
    return x - width * 0.5, y - height * 0.5, x + width * 0.5, y + height * 0.5
