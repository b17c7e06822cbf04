"""The heads of DETR and RT-DETR, and the choice of detections from their answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Images, Predictions, Targets
from ppdet_lite.config import Count, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.layers import full_precision, per_class
from ppdet_lite.modeling.losses.set_prediction import DETRLoss
from ppdet_lite.modeling.queries import (
    Answers,
    Decoded,
    Objects,
    best,
    centre_and_size,
    corners,
    pick,
)
from ppdet_lite.modeling.transformers.layers import MLP, linear


def _scores_classes(transformer: nn.Layer) -> bool:
    return hasattr(transformer, "num_classes")


@register
class DETRHead(nn.Layer):
    """Reads a class and a box from the features of each query."""

    __shared__ = ("num_classes", "hidden_dim", "use_focal_loss")
    __inject__ = ("loss",)

    def __init__(
        self,
        num_classes: Count = 80,
        hidden_dim: Count = 256,
        num_mlp_layers: Count = 3,
        loss: DETRLoss = component("DETRLoss"),
        use_focal_loss: bool = False,
    ) -> None:
        super().__init__()
        self.num_classes, self.use_focal_loss, self.loss = num_classes, use_focal_loss, loss
        background = 0 if use_focal_loss else 1
        self.score_head = per_class(linear(hidden_dim, num_classes + background), after=background)
        self.bbox_head = MLP(*[hidden_dim] * num_mlp_layers, 4)

    @classmethod
    def from_config(cls, section: Mapping[str, Any], transformer: nn.Layer) -> dict[str, Any]:
        if _scores_classes(transformer):
            raise ConfigError(f"{type(transformer).__name__} needs 'detr_head: DINOHead'.")
        return {"hidden_dim": transformer.hidden_dim}

    def forward(self, features: Tensor) -> Decoded:
        boxes, logits = self.bbox_head(features), self.score_head(features)
        with full_precision():
            return Decoded(Answers(F.sigmoid(boxes.astype("float32")), logits.astype("float32")))


@register
class DINOHead(nn.Layer):
    """Holds only the loss, for a transformer that finds classes and boxes itself."""

    __inject__ = ("loss",)
    use_focal_loss = True

    def __init__(self, num_classes: Count = 80, loss: DETRLoss = component("DINOLoss")) -> None:
        super().__init__()
        self.num_classes, self.loss = num_classes, loss

    @classmethod
    def from_config(cls, section: Mapping[str, Any], transformer: nn.Layer) -> dict[str, Any]:
        if not _scores_classes(transformer):
            raise ConfigError(f"{type(transformer).__name__} needs 'detr_head: DETRHead'.")
        return {"num_classes": transformer.num_classes}

    def forward(self, decoded: Decoded) -> Decoded:
        return decoded


@register
@dataclass(frozen=True)
class DETRPostProcess:
    """Keeps the best answers, with no NMS. With sigmoids, one query may give several classes.

    A model's boxes are shares of the image (`origin`), or of the image with its padding (`pad`).
    """

    __shared__ = ("use_focal_loss",)

    num_top_queries: Count = 100
    use_focal_loss: bool = False
    bbox_decode_type: Literal["origin", "pad"] = "origin"

    def __call__(self, answers: Answers, images: Images) -> Predictions:
        logits = answers.logits[-1]
        if self.use_focal_loss:
            top, places = best(logits.flatten(1), self.num_top_queries)
            scores, queries = F.sigmoid(top), places // logits.shape[2]
            labels = (places - queries * logits.shape[2]).astype("float32").unsqueeze(2)
        else:
            chances = F.softmax(logits)[:, :, :-1]
            scores, queries = best(chances.max(axis=2), self.num_top_queries)
            labels = pick(chances.argmax(axis=2, keepdim=True).astype("float32"), queries)
        original = paddle.floor(images.im_shape / images.scale_factor + 0.5)
        frame = self._frame(images) / images.im_shape * original
        boxes = corners(pick(answers.boxes[-1], queries)) * _for_corners(frame)
        rows = paddle.concat([labels, scores.unsqueeze(2), boxes], axis=2)
        return Predictions(rows.flatten(0, 1), paddle.ones_like(scores).sum(1).astype("int32"))

    def encode(self, targets: Targets, images: Images) -> Objects:
        """The labels as the model should give them."""
        boxes = centre_and_size(targets.boxes / _for_corners(self._frame(images)))
        return Objects(boxes, targets.labels, targets.counts)

    def _frame(self, images: Images) -> Tensor:
        if self.bbox_decode_type == "origin":
            return images.im_shape
        return paddle.ones_like(images.im_shape) * paddle.shape(images.image)[2:].astype("float32")


def _for_corners(sizes: Tensor) -> Tensor:
    """Heights and widths [B, 2] as factors [B, 1, 4] for boxes."""
    height, width = paddle.split(sizes, 2, axis=1)
    return paddle.concat([width, height, width, height], axis=1).unsqueeze(1)
