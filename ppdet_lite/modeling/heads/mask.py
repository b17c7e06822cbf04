"""The mask head of Mask R-CNN (He et al., 2017)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from numpy.typing import NDArray
from paddle import Tensor, nn
from paddle.nn.initializer import KaimingNormal

from ppdet_lite.batches import Targets
from ppdet_lite.columns import MASKS
from ppdet_lite.columns.patches import BOX_MASK_THRESHOLD
from ppdet_lite.config import Blueprint, Count, Fraction, NonNegativeInt, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.assigners.masks import MaskAssigner, has_mask, require_masks
from ppdet_lite.modeling.assigners.sampling import Samples
from ppdet_lite.modeling.detector import ShapeSpec
from ppdet_lite.modeling.heads.bbox import BoxHeadLoss
from ppdet_lite.modeling.layers.conv_norm import NormType, normalized_conv
from ppdet_lite.modeling.layers.init import per_class
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.rois import RoIAlign, RoIs
from ppdet_lite.modeling.tensors import upload

_MIN_THRESHOLD = 1e-4


@register
class MaskFeat(nn.Layer):
    """`num_convs` 3x3 convolutions, then a transposed one that doubles the resolution.

    As in PaddleDetection, any `norm_type` but "gn" means no normalisation.
    """

    def __init__(
        self,
        in_channel: Count = 256,
        out_channel: Count = 256,
        num_convs: NonNegativeInt = 4,
        norm_type: NormType | None = None,
    ) -> None:
        super().__init__()
        self.out_channel = out_channel
        self.upsample = nn.LayerDict()
        for number in range(1, num_convs + 1):
            init = KaimingNormal(fan_in=out_channel * 3 * 3)
            conv: nn.Layer
            if norm_type == "gn":
                conv = normalized_conv(in_channel, out_channel, 3, norm_type, init)
            else:
                conv = ops.Conv2D(in_channel, out_channel, 3, padding=1, weight_attr=init)
            self.upsample[f"mask_inter_feat_{number}"] = conv
            in_channel = out_channel
        self.upsample["conv5_mask"] = nn.Conv2DTranspose(
            in_channel, out_channel, 2, 2, weight_attr=KaimingNormal(fan_in=out_channel * 2 * 2)
        )

    @classmethod
    def from_config(cls, _: Mapping[str, Any], channels: int) -> dict[str, Any]:
        return {"in_channel": channels}

    def forward(self, x: Tensor) -> Tensor:
        for layer in list(self.upsample.values()):
            x = ops.activate(layer(x), "relu")
        return x


@register
class MaskHead(nn.Layer):
    """With `share_bbox_feat`, RoI features first pass through the box head's `head`, as in C4."""

    __shared__ = ("num_classes",)
    __inject__ = ("head", "mask_assigner")

    def __init__(
        self,
        levels: Sequence[ShapeSpec],
        shared_channels: int,
        head: Blueprint[nn.Layer],
        roi_extractor: RoIAlign = RoIAlign(),  # noqa: B008
        mask_assigner: MaskAssigner = component("MaskAssigner"),
        num_classes: Count = 80,
        share_bbox_feat: bool = False,
    ) -> None:
        super().__init__()
        self.roi_extractor, self.assigner = roi_extractor.for_levels(levels), mask_assigner
        self.share_bbox_feat = share_bbox_feat
        self.head = head(channels=shared_channels if share_bbox_feat else levels[0].channels)
        self.mask_fcn_logits = nn.Conv2D(
            self.head.out_channel, num_classes, 1, weight_attr=KaimingNormal(fan_in=num_classes)
        )
        per_class(self.mask_fcn_logits)

    @classmethod
    def from_config(
        cls, _: Mapping[str, Any], input_shape: Sequence[ShapeSpec], shared_channels: int
    ) -> dict[str, Any]:
        return {"levels": input_shape, "shared_channels": shared_channels}

    def forward(
        self, features: list[Tensor], rois: RoIs, labels: Tensor, box_head: nn.Layer
    ) -> Tensor:
        """[R, side, side]: the mask probabilities of each RoI, for its label."""
        x = self.roi_extractor(features, rois)
        if self.share_bbox_feat:
            x = box_head(x)
        return F.sigmoid(self._logits(x, labels))

    def loss(
        self, features: list[Tensor], box_loss: BoxHeadLoss, targets: Targets
    ) -> dict[str, Tensor]:
        require_masks(targets)
        with full_precision():
            is_positive = box_loss.samples.positive.astype("float32").unsqueeze(2)
            rois = self.roi_extractor.distribute(box_loss.samples.boxes * is_positive)
            samples = box_loss.samples.select(rois.rows)
            boxes, gt_index = _read_matches(samples)
        if self.share_bbox_feat:
            x = _shared_features(box_loss, rois.rows)
        else:
            x = self.roi_extractor.pool(features, rois)
        logits = self._logits(x, samples.gather_gt(targets.labels))
        if logits.shape[1] != self.assigner.mask_resolution:
            raise ConfigError(
                f"MaskHead gives masks of {logits.shape[1]} pixels a side. Set "
                f"MaskAssigner.mask_resolution to that, not {self.assigner.mask_resolution}."
            )
        # The host draws the targets while the device runs the convolutions above.
        is_used = (gt_index >= 0) & has_mask(targets).ravel()[gt_index]
        drawn = self._mask_targets(boxes, gt_index, targets)
        mask_targets, weights = upload(drawn, is_used[:, None, None])
        with full_precision():
            loss = F.binary_cross_entropy_with_logits(
                logits, mask_targets.astype("float32"), weights.astype("float32")
            )
            return {"loss_mask": loss * (len(is_used) / max(int(is_used.sum()), 1))}

    def _logits(self, x: Tensor, labels: Tensor) -> Tensor:
        """The last convolution, computed only for each RoI's own class."""
        x = self.head(x)
        # Gathered in float32, since their gradients are sums over all the RoIs of a class.
        weight, bias = self.mask_fcn_logits.weight, self.mask_fcn_logits.bias
        filters = paddle.gather(to_float32(weight).flatten(1), labels).unsqueeze(1)
        logits = to_float32(paddle.matmul(filters, x.flatten(2)))
        logits = logits + paddle.gather(to_float32(bias), labels).unsqueeze([1, 2])
        return logits.reshape([-1, x.shape[2], x.shape[3]])

    def _mask_targets(
        self, boxes: NDArray[np.float32], gt_index: NDArray[np.int64], targets: Targets
    ) -> NDArray[np.bool_]:
        side = self.assigner.mask_resolution
        mask_targets = np.zeros((len(boxes), side, side), bool)
        for flat_index in np.unique(gt_index[gt_index >= 0]):
            image, index = divmod(flat_index, targets.boxes.shape[1])
            segmentation = targets.extra[MASKS][image].values[index]
            matched = gt_index == flat_index
            mask_targets[matched] = self.assigner(segmentation, boxes[matched])
        return mask_targets


def _read_matches(samples: Samples) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Copy the boxes and `gt_index` to the host at once. The index is -1 for a negative."""
    gt_index = paddle.where(
        samples.positive, samples.gt_index, paddle.full_like(samples.gt_index, -1)
    )
    table = paddle.concat([samples.boxes, gt_index.astype("float32").unsqueeze(1)], axis=1).numpy()
    return table[:, :4], table[:, 4].astype(np.int64)


def _shared_features(box_loss: BoxHeadLoss, rows: Tensor) -> Tensor:
    """The box head's features for some `rows` of its samples."""
    zeros = paddle.zeros_like(box_loss.samples.indices).flatten()
    feature_rows = paddle.scatter(zeros, box_loss.rows, paddle.arange(len(box_loss.rows)))
    return paddle.gather(box_loss.features, paddle.gather(feature_rows, rows))


@register
@dataclass(frozen=True)
class MaskPostProcess:
    """A mask is where its probabilities, resized bilinearly into its box, reach `binary_thresh`."""

    binary_thresh: Fraction = 0.5

    def __call__(self, probabilities: Tensor) -> Tensor:
        """Box masks [R, 1, side, side], scaled so that whoever pastes them needs no setting."""
        scale = BOX_MASK_THRESHOLD / max(self.binary_thresh, _MIN_THRESHOLD)
        return to_float32(probabilities).unsqueeze(1) * scale
