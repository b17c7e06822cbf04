"""The masks of a model that predicts prototypes for an image, and coefficients for each object."""

from __future__ import annotations

from typing import NamedTuple

import paddle
from paddle import Tensor

from ppdet_lite.batches import Images
from ppdet_lite.modeling.tensors import constant


class PrototypeMasks(NamedTuple):
    """For `Predictions.extra`. A mask's logits are its coefficients times its image's prototypes.

    The logits are resized bilinearly to the original image, and the mask is where they exceed
    `threshold`. With `within_boxes`, their sigmoids take their place, and are 0 outside the box.
    """

    coefficients: Tensor  # [N, K] float32
    prototypes: Tensor  # [B, K, h, w] float32, over all of the padded input
    images: Images
    threshold: float
    within_boxes: bool

    @paddle.jit.not_to_static
    def packed(self) -> Tensor:
        """[1, 1, 1, L], for `structures.prototypes.Prototypes`, which computes the masks."""
        input_size = paddle.shape(self.images.image)[2:].astype("float32")
        parts = [
            paddle.shape(self.prototypes).astype("float32"),
            input_size,
            constant([self.threshold, self.within_boxes]),
            (input_size / self.images.scale_factor).flatten(),
            self.prototypes.flatten(),
            self.coefficients.flatten(),
        ]
        return paddle.concat(parts).reshape([1, 1, 1, -1])
