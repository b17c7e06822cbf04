"""Top-down pose estimation, as in PP-TinyPose: a heatmap for each keypoint of one object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Images, Losses, Predictions
from ppdet_lite.columns import KEYPOINTS, Skeleton
from ppdet_lite.columns.skeleton import COCO_SKELETON
from ppdet_lite.config import Count, NonNegative, NonNegativeInt, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.detector import Detector, ExportTraits, Outputs
from ppdet_lite.modeling.heads.target_settings import TargetSettings
from ppdet_lite.modeling.layers.init import predictor
from ppdet_lite.modeling.layers.precision import full_precision, to_float32
from ppdet_lite.modeling.tensors import arange, constant
from ppdet_lite.tasks import TopDownPoseEstimation

_RADIUS = 3  # in sigmas. A point that lies further outside its heatmap is not learnt


@register
@dataclass(frozen=True)
class KeyPointMSELoss:
    """With `use_target_weight`, the heatmap of a point without a label may be anything."""

    use_target_weight: bool = True
    loss_scale: NonNegative = 0.5

    def __call__(self, heatmaps: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        errors = (heatmaps - targets) * weights if self.use_target_weight else heatmaps - targets
        return self.loss_scale * (errors * errors).mean()


@register
class TopDownHRNet(Detector):
    """Takes each image as one object. `flip` averages the heatmaps with the mirrored image's.

    Without a `skeleton`, there are `num_joints` points, and `flip_perm` are their flip pairs.
    """

    __shared__ = ("num_classes", "skeleton", "TrainReader")
    __inject__ = ("backbone", "loss")
    export_traits = ExportTraits("TopDownHRNet")
    scratch_learning_rate = 2e-3

    def __init__(
        self,
        width: Count,
        num_joints: Count = 17,
        backbone: nn.Layer = component("LiteHRNet"),
        loss: KeyPointMSELoss = component("KeyPointMSELoss"),
        post_process: Literal["HRNetPostProcess"] = "HRNetPostProcess",
        flip_perm: Sequence[tuple[NonNegativeInt, NonNegativeInt]] | None = None,
        flip: bool = True,
        shift_heatmap: bool = True,
        use_dark: bool = True,
        skeleton: Skeleton | None = None,
        num_classes: Count = 1,
        TrainReader: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if width != (channels := backbone.out_shape[0].channels):
            raise ConfigError(f"width must be the backbone's, {channels}.", key="width")
        pairs = None if flip_perm is None else tuple(flip_perm)
        if skeleton is None:
            is_cocos = pairs is None and num_joints == len(COCO_SKELETON)
            skeleton = COCO_SKELETON if is_cocos else Skeleton.numbered(num_joints, pairs)
        if pairs is not None and len(skeleton) == num_joints:
            skeleton = replace(skeleton, flip_pairs=pairs)
        self.task, self.num_classes = TopDownPoseEstimation(skeleton, use_dark), num_classes
        self.backbone, self.heatmap_loss = backbone, loss
        self.final_conv = predictor(width, len(skeleton), 1, std=0.001)
        self.flip_order = skeleton.flip_order if flip and skeleton.flip_pairs is not None else None
        self.shift_heatmap = shift_heatmap
        rounded = TargetSettings(TrainReader, "ToHeatmapsTopDown")
        exact = TargetSettings(TrainReader, "ToHeatmapsTopDown_DARK")
        self.rounds_targets = rounded.is_listed
        self.target_settings = rounded if rounded.is_listed else exact

    def compute_outputs(self, batch: Batch) -> Outputs:
        features = self.backbone(batch.images.image)
        return Outputs(features, features, self.final_conv(features[0]))

    def compute_loss(self, outputs: Outputs, batch: Batch) -> Losses:
        size = outputs.head.shape[:1:-1]
        if self.target_settings.get("hmsize", size) != size:
            raise ConfigError(f"The model's heatmaps are {size}. Set hmsize to that.")
        with full_precision():
            points = batch.targets.extra[KEYPOINTS][:, 0]
            targets, weights = self._draw_targets(points, size, batch.images.image.shape[3])
            loss = self.heatmap_loss(to_float32(outputs.head), targets, weights)
        return Losses({"loss_heatmap": loss})

    def predict(self, images: Images) -> Predictions:
        """The column holds the heatmaps, which the task decodes."""
        if self.flip_order is None:
            heatmaps = self._heatmaps(images.image)
        else:
            both = self._heatmaps(paddle.concat([images.image, _mirror(images.image)]))
            heatmaps, mirrored = both.reshape([2, -1, *both.shape[1:]]).unbind(0)
            mirrored = paddle.gather(_mirror(mirrored), constant(self.flip_order, "int64"), axis=1)
            if self.shift_heatmap:
                mirrored = paddle.concat([mirrored[..., :1], mirrored[..., :-1]], axis=3)
            heatmaps = (heatmaps + mirrored) * 0.5
        with full_precision():
            score = heatmaps.flatten(2).max(axis=2).mean(axis=1, keepdim=True).clip(0, 1)
            sides, zero = images.im_shape / images.scale_factor, paddle.zeros_like(score)
            rows = paddle.concat([zero, score, zero, zero, sides[:, 1:], sides[:, :1]], axis=1)
        return Predictions(rows, paddle.ones_like(score[:, 0], "int32"), {KEYPOINTS: heatmaps})

    def _heatmaps(self, image: Tensor) -> Tensor:
        return to_float32(self.final_conv(self.backbone(image)[0]))

    def _draw_targets(
        self, points: Tensor, size: Sequence[int], image_width: int
    ) -> tuple[Tensor, Tensor]:
        """A Gaussian [B, K, H, W] for each of `points` [B, K, 3], and whether it is learnt."""
        sigma = self.target_settings.get("sigma", size[1] / 32)
        *centers, visibility = points.unsqueeze(3).unbind(axis=2)
        weights, profiles = (visibility > 0).astype("float32"), []
        for center, side in zip(centers, size, strict=True):
            peak = center * (size[0] / image_width)
            peak = (peak + 0.5).floor() if self.rounds_targets else peak
            distances = (arange(side, "float32") - peak).abs()
            is_near = (distances < _RADIUS * sigma + 1).astype("float32")
            weights *= is_near.max(axis=2, keepdim=True)
            profile = (distances * distances * (-0.5 / sigma**2)).exp()
            profiles.append(profile * is_near if self.rounds_targets else profile)
        across, down = profiles
        return (down * weights).unsqueeze(3) * across.unsqueeze(2), weights.unsqueeze(3)


@paddle.jit.not_to_static
def _mirror(x: Tensor) -> Tensor:
    return paddle.gather(x, constant(range(x.shape[3])[::-1], "int64"), axis=3)
