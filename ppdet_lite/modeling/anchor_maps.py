"""YOLOv3's box encoding: offsets from a few anchor boxes in each grid cell."""

from __future__ import annotations

from typing import NamedTuple

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.modeling.boxes import Edges
from ppdet_lite.modeling.grid import height_and_width
from ppdet_lite.modeling.tensors import arange, constant

BOX_FIELDS = 4
"""An anchor's outputs are x, y, log width, log height, then objectness, then the classes."""


class AnchorMap(NamedTuple):
    """One level of a head's outputs, with A anchors per grid cell."""

    logits: Tensor  # [B, A, 5 + classes, H, W] float32
    anchors: tuple[tuple[float, float], ...]  # A widths and heights, in pixels
    stride: int
    iou_logits: Tensor | None = None  # [B, A, 1, H, W]: each box's predicted IoU
    iou_factor: float = 0.0

    def objectness(self) -> Tensor:
        """Logits, [B, A * H * W]."""
        return self.logits[:, :, BOX_FIELDS].flatten(1)

    def confidence(self) -> Tensor:
        """[B, A * H * W]: the objectness, or its weighted geometric mean with the predicted IoU."""
        objectness = F.sigmoid(self.objectness())
        if self.iou_logits is None:
            return objectness
        ious = F.sigmoid(self.iou_logits.flatten(1))
        return objectness ** (1 - self.iou_factor) * ious**self.iou_factor

    def edges(self, scale_x_y: float) -> Edges:
        """The decoded boxes in input pixels, as four of [B, A * H * W]."""
        x, y, log_width, log_height = paddle.unbind(self.logits[:, :, :BOX_FIELDS], axis=2)
        rows, columns = (arange(side, "float32") for side in height_and_width(x))
        x = (decode_offset(x, scale_x_y) + columns) * self.stride
        y = (decode_offset(y, scale_x_y) + rows.unsqueeze(1)) * self.stride
        half_w = log_width.exp() * constant([[[width / 2]] for width, _ in self.anchors])
        half_h = log_height.exp() * constant([[[height / 2]] for _, height in self.anchors])
        return [edge.flatten(1) for edge in (x - half_w, y - half_h, x + half_w, y + half_h)]


def decode_offset(logits: Tensor, scale_x_y: float) -> Tensor:
    """A center's offset within its grid cell. A `scale_x_y` above 1 lets it reach the borders."""
    return paddle.scale(F.sigmoid(logits), scale_x_y, (1 - scale_x_y) / 2)
