"""The values passed between the parts of a DETR. Boxes are cx, cy, w, h, normalised to [0, 1]."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from numpy.typing import NDArray
from paddle import Tensor

from ppdet_lite.batches import Ignored, Images
from ppdet_lite.modeling.layers.precision import full_precision


class MaskSamples(NamedTuple):
    """The mask prototypes and the objects' masks, at the same K pixels."""

    prototypes: Tensor  # [B, P, K]
    targets: Tensor  # [B, N, K], from 0 to 1
    weights: Tensor  # [B, N]: 0 for an object without a mask, which the others make up for


class GroundTruth(NamedTuple):
    """A batch's boxes and labels, padded with zeros to N >= 1 objects per image."""

    boxes: Tensor  # [B, N, 4]
    labels: Tensor  # [B, N]
    valid: Tensor  # [B, N] bool: false for padding
    counts: tuple[int, ...]
    ignored: Ignored | None = None  # its boxes are normalised too, but stay corners
    masks: MaskSamples | None = None


class DecoderOutputs(NamedTuple):
    """The outputs of Q queries after each of L decoder layers. The last is the prediction."""

    boxes: Tensor  # [L, B, Q, 4] float32
    logits: Tensor  # [L, B, Q, classes] float32; a softmax has one more, for "no object"
    edge_logits: Tensor | None = None  # [layers, B, Q, 4, bins]: D-FINE's, of its last layers
    mask_coefficients: Tensor | None = None  # [L, B, Q, P] float32: one for each prototype

    def last_layer(self) -> DecoderOutputs:
        parts: list[Any] = [part if part is None else part[-1:] for part in self]
        return DecoderOutputs(*parts)

    def after(self, earlier: DecoderOutputs) -> DecoderOutputs:
        """With the layers of `earlier` in front."""
        pairs: Iterable[tuple[Any, Any]] = zip(earlier, self, strict=True)
        with full_precision():
            return DecoderOutputs(*(b if a is None else paddle.concat([a, b]) for a, b in pairs))

    def split_last(self, queries: int) -> tuple[DecoderOutputs, DecoderOutputs]:
        """The outputs of the other queries, and those of the last `queries`."""
        with full_precision():
            parts = [(None, None) if one is None else one.split([-1, queries], 2) for one in self]
        first, last = zip(*parts, strict=True)
        return DecoderOutputs(*first), DecoderOutputs(*last)


class Matches(NamedTuple):
    """M pairs of a query and a ground-truth object for each of L layers, on the host."""

    queries: NDArray[np.int64]  # [L, M]: flat indices into [B, Q]
    gt_index: NDArray[np.int64]  # [L, M]: flat indices into [B, N]


class DenoisingOutputs(NamedTuple):
    """The outputs of the denoising queries: `groups` noisy copies of the ground truth."""

    outputs: DecoderOutputs
    matches: Matches
    groups: float  # under 1 if only some of the objects were drawn


class TransformerOutputs(NamedTuple):
    main: DecoderOutputs
    denoising: DenoisingOutputs | None = None
    gt: GroundTruth | None = None  # in training, the encoded targets that the loss uses
    bins: Tensor | None = None  # for `edge_logits`: each bin's offset, in widths or heights
    prototypes: Tensor | None = None  # [B, P, h, w], for `mask_coefficients`


def corners(boxes: Tensor) -> Tensor:
    """As x1, y1, x2, y2. D-FINE's opposite edges can cross, and then the size counts as 0."""
    center, size = paddle.split(boxes, 2, axis=-1)
    half = F.relu(size) * 0.5
    return paddle.concat([center - half, center + half], axis=-1)


@paddle.jit.not_to_static
def padded_size(images: Images) -> Tensor:
    """The batch's height and width, as float32."""
    if not paddle.in_dynamic_mode():
        return paddle.shape(images.image)[2:].astype("float32")
    # `paddle.shape` is on the host, and each use of it would be a copy to the device.
    return paddle.concat([paddle.full([1], side, "float32") for side in images.image.shape[2:]])
