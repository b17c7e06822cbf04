"""The heads of the DETR family, and their post-processing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Images, Predictions, Targets
from ppdet_lite.columns import MASKS
from ppdet_lite.config import Between, Count, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.boxes import hw_to_xyxy, xyxy_to_cxcywh
from ppdet_lite.modeling.layers.init import per_class
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.losses.set_prediction import DETRLoss
from ppdet_lite.modeling.prototypes import PrototypeMasks
from ppdet_lite.modeling.queries import (
    DecoderOutputs,
    GroundTruth,
    TransformerOutputs,
    corners,
    padded_size,
)
from ppdet_lite.modeling.tensors import batch_gather, topk_at_most
from ppdet_lite.modeling.transformers.layers import MLP, linear


def _has_own_heads(transformer: nn.Layer) -> bool:
    return hasattr(transformer, "num_classes")


@register
class DETRHead(nn.Layer):
    """Predicts a class and a box from the features of each query."""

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
        if _has_own_heads(transformer):
            raise ConfigError(f"{type(transformer).__name__} needs 'detr_head: DINOHead'.")
        return {"hidden_dim": transformer.hidden_dim}

    def forward(self, features: Tensor) -> TransformerOutputs:
        boxes, logits = self.bbox_head(features), self.score_head(features)
        with full_precision():
            boxes = F.sigmoid(to_float32(boxes))
            return TransformerOutputs(DecoderOutputs(boxes, to_float32(logits)))


@register
class DINOHead(nn.Layer):
    """Holds only the loss, for a transformer that has its own class and box heads."""

    __inject__ = ("loss",)
    use_focal_loss = True

    def __init__(self, num_classes: Count = 80, loss: DETRLoss = component("DINOLoss")) -> None:
        super().__init__()
        self.num_classes, self.loss = num_classes, loss

    @classmethod
    def from_config(cls, section: Mapping[str, Any], transformer: nn.Layer) -> dict[str, Any]:
        if not _has_own_heads(transformer):
            raise ConfigError(f"{type(transformer).__name__} needs 'detr_head: DETRHead'.")
        return {"num_classes": transformer.num_classes}

    def forward(self, outputs: TransformerOutputs) -> TransformerOutputs:
        return outputs


@register
class MaskDINOHead(DINOHead):
    """The name that Mask RT-DETR's configs use."""


@register
@dataclass(frozen=True)
class DETRPostProcess:
    """Keeps the top predictions, without NMS. With sigmoids, a query may give several classes.

    Boxes are normalised by the image's size (`origin`), or by its padded size (`pad`).
    `with_mask`, an object is where the probability of its query's mask exceeds `mask_threshold`.
    """

    __shared__ = ("use_focal_loss", "with_mask")

    num_top_queries: Count = 100
    use_focal_loss: bool = False
    bbox_decode_type: Literal["origin", "pad"] = "origin"
    with_mask: bool = False
    mask_threshold: Annotated[float, Between(0.001, 0.999)] = 0.5

    def __call__(
        self, outputs: DecoderOutputs, images: Images, prototypes: Tensor | None = None
    ) -> Predictions:
        logits = outputs.logits[-1]
        if self.use_focal_loss:
            top_logits, indices = topk_at_most(logits.flatten(1), self.num_top_queries)
            scores, queries = F.sigmoid(top_logits), indices // logits.shape[2]
            labels = (indices - queries * logits.shape[2]).astype("float32").unsqueeze(2)
        else:
            probs = F.softmax(logits)[:, :, :-1]
            scores, queries = topk_at_most(probs.max(axis=2), self.num_top_queries)
            labels = batch_gather(probs.argmax(axis=2, keepdim=True).astype("float32"), queries)
        original_size = paddle.floor(images.im_shape / images.scale_factor + 0.5)
        size = self._reference_size(images) / images.im_shape * original_size
        boxes = corners(batch_gather(outputs.boxes[-1], queries))
        boxes = boxes * hw_to_xyxy(size).unsqueeze(1)
        rows = paddle.concat([labels, scores.unsqueeze(2), boxes], axis=2)
        counts = paddle.ones_like(scores).sum(1).astype("int32")
        if outputs.mask_coefficients is None or prototypes is None:
            return Predictions(rows.flatten(0, 1), counts)
        weights = batch_gather(outputs.mask_coefficients[-1], queries).flatten(0, 1)
        threshold = math.log(self.mask_threshold / (1 - self.mask_threshold))
        masks = PrototypeMasks(weights, prototypes, images, threshold, within_boxes=False)
        return Predictions(rows.flatten(0, 1), counts, {MASKS: masks})  # type: ignore[dict-item]

    def encode(self, targets: Targets, images: Images) -> GroundTruth:
        """The ground truth in the model's box format."""
        sizes = hw_to_xyxy(self._reference_size(images)).unsqueeze(1)
        boxes = xyxy_to_cxcywh(targets.boxes / sizes)
        if (ignored := targets.ignored) is not None:
            ignored = ignored._replace(boxes=ignored.boxes / sizes)
        return GroundTruth(boxes, targets.labels, targets.valid, targets.counts, ignored)

    def _reference_size(self, images: Images) -> Tensor:
        if self.bbox_decode_type == "origin":
            return images.im_shape
        return paddle.ones_like(images.im_shape) * padded_size(images)


@register
class DETRBBoxPostProcess(DETRPostProcess):
    """Its name in PaddleDetection up to release 2.6."""
