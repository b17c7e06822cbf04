"""The head of SSD (Liu et al., 2016) and SSDLite (Sandler et al., 2018), and its box decoder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import paddle
import paddle.nn.functional as F
from paddle import ParamAttr, Tensor, nn
from paddle.nn.initializer import Normal
from paddle.regularizer import L2Decay

from ppdet_lite.batches import Batch, Candidates, Images, Losses
from ppdet_lite.config import Count, NonNegative, component, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling import ops
from ppdet_lite.modeling.anchors import AnchorOutputs, join_anchors
from ppdet_lite.modeling.backbones.vgg import ExtraBlock, extra_block
from ppdet_lite.modeling.boxes import hw_to_xyxy, to_original_pixels
from ppdet_lite.modeling.deltas import apply_deltas
from ppdet_lite.modeling.detector import from_input_shape
from ppdet_lite.modeling.grid import height_and_width
from ppdet_lite.modeling.heads.grid_head import check_level_count
from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.init import per_class, predictor
from ppdet_lite.modeling.layers.precision import full_precision
from ppdet_lite.modeling.losses.ssd import SSDLoss, Variances
from ppdet_lite.modeling.priors import AnchorGeneratorSSD, image_extent

_EXTRA_BLOCKS = (
    *(ExtraBlock(256, 512, 1, 2), ExtraBlock(256, 512, 1, 2), ExtraBlock(128, 256, 1, 2)),
    *(ExtraBlock(128, 256, 0, 1), ExtraBlock(128, 256, 0, 1)),
)


class _SeparablePredictor(ConvNorm):
    """A depthwise convolution with a batch norm, and then a pointwise one."""

    def __init__(self, channels: int, outputs: int, kernel: int, decay: float) -> None:
        attr = ParamAttr(regularizer=L2Decay(decay))
        shape = channels, channels, kernel, 1, channels
        super().__init__(*shape, act="relu6", weight_attr=attr, names=("dw_conv", "bn"))
        attr = ParamAttr(initializer=Normal(std=0.01), regularizer=L2Decay(decay))
        self.pw_conv = ops.Conv2D(channels, outputs, 1, weight_attr=attr, bias_attr=False)

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        return self.pw_conv(ConvNorm.forward(self, x, addend))


class _ExtraLevels(nn.Layer):
    """Five coarser levels from a backbone's only feature map."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.channels = [in_channels, *(block.channels for block in _EXTRA_BLOCKS)]
        self.convs = nn.LayerList(
            extra_block(channels, block, ("0", "2"))
            for channels, block in zip(self.channels, _EXTRA_BLOCKS, strict=False)
        )

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = [features[0]]
        for block in self.convs:
            levels.append(block(levels[-1]))
        return levels


@register
class SSDHead(nn.Layer):
    """Predicts a softmax over the classes and background, and box deltas, for each prior."""

    __shared__ = ("num_classes",)
    __inject__ = ("anchor_generator", "loss")
    from_config = from_input_shape(channels="in_channels")

    def __init__(
        self,
        num_classes: Count = 80,
        in_channels: Sequence[Count] = (512, 1024, 512, 256, 256, 256),
        anchor_generator: AnchorGeneratorSSD = component("AnchorGeneratorSSD"),
        kernel_size: Count = 3,
        padding: int = 1,
        use_sepconv: bool = False,
        conv_decay: NonNegative = 0.0,
        loss: SSDLoss = component("SSDLoss"),
        use_extra_head: bool = False,
    ) -> None:
        super().__init__()
        if kernel_size != 2 * padding + 1:
            raise ConfigError("kernel_size must be twice the padding, plus 1.", key="kernel_size")
        if use_extra_head and len(in_channels) != 1:
            raise ConfigError("the backbone must return one feature map.", key="use_extra_head")
        self.num_classes, self.criterion = num_classes, loss
        self.anchor_generator = anchor_generator
        self.ssd_extra_head = _ExtraLevels(in_channels[0]) if use_extra_head else nn.Identity()
        in_channels = self.ssd_extra_head.channels if use_extra_head else in_channels
        check_level_count(anchor_generator.aspect_ratios, in_channels, "aspect_ratios")

        def conv(channels: int, outputs: int) -> nn.Layer:
            if use_sepconv:
                return _SeparablePredictor(channels, outputs, kernel_size, conv_decay)
            return predictor(channels, outputs, kernel_size)

        self.box_convs, self.score_convs = [], []
        for level, shapes in enumerate(anchor_generator.shapes()):
            boxes, scores = (
                conv(in_channels[level], len(shapes) * n) for n in (4, num_classes + 1)
            )
            per_class(scores.pw_conv if use_sepconv else scores, groups=len(shapes), after=1)
            self.box_convs.append(self.add_sublayer(f"boxes{level}", boxes))
            self.score_convs.append(self.add_sublayer(f"scores{level}", scores))

    def forward(self, features: Sequence[Tensor], image: Tensor) -> AnchorOutputs:
        levels = self.ssd_extra_head(features)
        logits = [conv(levels[index]) for index, conv in enumerate(self.score_convs)]
        deltas = [conv(levels[index]) for index, conv in enumerate(self.box_convs)]
        with full_precision():
            priors = self.anchor_generator(levels, image)
            return AnchorOutputs(
                join_anchors(logits, self.num_classes + 1), join_anchors(deltas, 4), priors
            )

    def loss(self, outputs: AnchorOutputs, batch: Batch) -> Losses:
        return self.criterion(outputs, batch)


@register
@dataclass(frozen=True)
class SSDBox:
    """Decodes boxes. `prior_box_var` must be the loss's."""

    prior_box_var: Variances = (0.1, 0.1, 0.2, 0.2)

    def __call__(self, outputs: AnchorOutputs, images: Images) -> Candidates:
        padded = image_extent(*height_and_width(images.image))
        # The padded size is never the smaller. But programs feed an exported SSD its `im_shape`.
        priors = outputs.anchors * paddle.maximum(hw_to_xyxy(images.im_shape), padded).unsqueeze(1)
        boxes = apply_deltas(priors, outputs.deltas, [1 / one for one in self.prior_box_var])
        scores = F.softmax(outputs.logits).transpose([0, 2, 1])[:, :-1]
        return Candidates(to_original_pixels(boxes, images.scale_factor), scores)
