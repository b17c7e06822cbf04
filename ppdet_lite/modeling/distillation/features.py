"""Losses between a student's feature map and a teacher's."""

from __future__ import annotations

from typing import Literal

import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_lite.batches import Batch
from ppdet_lite.config import Count, NonNegative, Positive, register
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.distillation.regions import inverse_areas
from ppdet_lite.modeling.layers.precision import full_precision, to_float32


class FeatureLoss(nn.Layer):
    """A 1x1 convolution gives the student's map the teacher's width. A subclass has `compare`."""

    def __init__(
        self,
        student_channels: Count,
        teacher_channels: Count,
        normalize: bool = True,
        loss_weight: NonNegative = 1.0,
    ) -> None:
        super().__init__()
        self.adapter: nn.Layer = nn.Identity()
        if student_channels != teacher_channels:
            self.adapter = ops.Conv2D(student_channels, teacher_channels, 1)
        self.normalize, self.loss_weight = normalize, loss_weight

    def forward(self, student: Tensor, teacher: Tensor, batch: Batch) -> Tensor:
        student = self.adapter(student)
        with full_precision():
            student, teacher = to_float32(student), resized(to_float32(teacher), student.shape[2:])
            if self.normalize:
                student, teacher = _standardized(student), _standardized(teacher)
            return self.compare(student, teacher, batch) * self.loss_weight

    def compare(self, student: Tensor, teacher: Tensor, batch: Batch) -> Tensor:
        raise NotImplementedError


@register
class MimicFeatureLoss(FeatureLoss):
    """The mean squared error."""

    def compare(self, student: Tensor, teacher: Tensor, batch: Batch) -> Tensor:
        return _squared(student - teacher).mean()


@register
class PKDFeatureLoss(MimicFeatureLoss):
    """With `normalize`, 1 minus the Pearson correlation of each channel (Cao et al., 2022)."""

    def compare(self, student: Tensor, teacher: Tensor, batch: Batch) -> Tensor:
        return super().compare(student, teacher, batch) / 2


@register
class CWDFeatureLoss(FeatureLoss):
    """The KL divergence of each channel, as a distribution over positions (Shu et al., 2021)."""

    def __init__(
        self,
        student_channels: Count,
        teacher_channels: Count,
        normalize: bool = False,
        tau: Positive = 1.0,
        weight: NonNegative = 1.0,
    ) -> None:
        super().__init__(student_channels, teacher_channels, normalize, weight)
        self.tau = tau

    def compare(self, student: Tensor, teacher: Tensor, batch: Batch) -> Tensor:
        student, teacher = (F.softmax(one.flatten(2) / self.tau) for one in (student, teacher))
        return (teacher * ((teacher + 1e-5).log() - (student + 1e-5).log())).sum(axis=2).mean()


@register
class FGDFeatureLoss(FeatureLoss):
    """Focal and global distillation (Yang et al., 2022).

    The weights are those of the objects, the background, the attention and the global term. That
    term is a plain squared error, as in PaddleDetection, whose context blocks stay at zero.
    """

    def __init__(
        self,
        student_channels: Count,
        teacher_channels: Count,
        normalize: bool = False,
        loss_weight: NonNegative = 1.0,
        temp: Positive = 0.5,
        alpha_fgd: NonNegative = 1e-3,
        beta_fgd: NonNegative = 5e-4,
        gamma_fgd: NonNegative = 1e-3,
        lambda_fgd: NonNegative = 5e-6,
    ) -> None:
        super().__init__(student_channels, teacher_channels, normalize, loss_weight)
        self.temperature, self.weights = temp, (alpha_fgd, beta_fgd, gamma_fgd, lambda_fgd)

    def compare(self, student: Tensor, teacher: Tensor, batch: Batch) -> Tensor:
        of_objects, of_background, of_attention, of_all = self.weights
        objects = inverse_areas(batch, *student.shape[2:]).flatten(1).unsqueeze(1)
        background = 1 - (objects > 0).astype("float32")
        background /= background.sum(axis=2, keepdim=True).clip(min=1.0)
        student, teacher = student.flatten(2), teacher.flatten(2)
        spatial, channel = self._attention(teacher)
        student_spatial, student_channel = self._attention(student)
        focus = (objects * of_objects + background * of_background) * spatial
        errors = (_squared(student - teacher) * (focus * channel + of_all)).sum()
        attention = (student_spatial - spatial).abs().sum() + (
            student_channel - channel
        ).abs().sum()
        return (errors + attention * of_attention) / student.shape[0]

    def _attention(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """From [B, C, M], weights [B, 1, M] and [B, C, 1] with a mean of 1."""
        strength = features.abs() / self.temperature
        spatial, channel = (F.softmax(strength.mean(axis=axis)) for axis in (1, 2))
        return spatial.unsqueeze(1) * spatial.shape[1], channel.unsqueeze(2) * channel.shape[1]


def resized(
    maps: Tensor, size: list[int], mode: Literal["bilinear", "nearest"] = "bilinear"
) -> Tensor:
    return maps if maps.shape[2:] == size else F.interpolate(maps, size, mode=mode)


def _standardized(features: Tensor) -> Tensor:
    """Each channel gets a mean of 0 and a variance of 1 over the batch."""
    images, _, height, width = features.shape
    centered = features - features.mean(axis=[0, 2, 3], keepdim=True)
    squares = _squared(centered).sum(axis=[0, 2, 3], keepdim=True)
    return centered / (squares / max(images * height * width - 1, 1) + 1e-10).sqrt()


def _squared(values: Tensor) -> Tensor:
    return values * values
