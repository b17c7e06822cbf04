"""An exported graph's masks: whole for PaddleDetection's tools, or within their boxes for ours.

Those tools allow no further input or output. So a negative `scale_factor` asks for box masks, and
the same operators then paste each mask onto a canvas of its own size, which leaves it as it is.
Of `PrototypeMasks` it asks for the packed form, and the operators then compute just one pixel.
"""

from __future__ import annotations

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite.batches import Images, Predictions
from ppdet_lite.columns import MASKS
from ppdet_lite.columns.patches import BOX_MASK_LEVELS, BOX_MASK_THRESHOLD
from ppdet_lite.modeling.prototypes import PrototypeMasks
from ppdet_lite.modeling.tensors import constant


@paddle.jit.not_to_static
def mask_output(found: Predictions, images: Images, stay_in_boxes: Tensor) -> Tensor:
    """Masks as int32. Box masks [N, 1, S, S] become [N, H, W] of 0 or 1, for the largest image.

    If `stay_in_boxes` is 1 and not 0, they become [N, S, S], in units of 1 / `BOX_MASK_LEVELS`.
    """
    rows, counts, extra = found
    masks, boxes = extra[MASKS], rows[:, 2:]
    if isinstance(masks, PrototypeMasks):
        return _prototype_output(masks, boxes, counts, images, stay_in_boxes.astype("int64"))
    if masks.ndim != 4:
        return masks.astype("int32") if "bool" in str(masks.dtype).lower() else masks

    def choose(whole: Tensor | float, in_boxes: Tensor | float) -> Tensor:
        return (1 - stay_in_boxes) * whole + stay_in_boxes * in_boxes

    side = masks.shape[2]
    size = choose(_largest_original(images), side)
    boxes = choose(boxes, constant([0, 0, side, side]))
    weights_y = _interpolation_weights(boxes[:, 1], boxes[:, 3], size[0], side)
    weights_x = _interpolation_weights(boxes[:, 0], boxes[:, 2], size[1], side)
    levels = masks.squeeze(1) * choose(1 / BOX_MASK_THRESHOLD, BOX_MASK_LEVELS) + choose(0, 0.5)
    pasted = paddle.matmul(paddle.matmul(weights_y, levels), weights_x.transpose([0, 2, 1]))
    return paddle.minimum(pasted, choose(1, 2.0**30)).astype("int32")


def _prototype_output(
    masks: PrototypeMasks, boxes: Tensor, counts: Tensor, images: Images, is_packed: Tensor
) -> Tensor:
    """Whole masks [N, H, W] or, if `is_packed` is 1, [1, 1, L] in the units of box masks."""
    is_whole = 1 - is_packed
    count = paddle.shape(boxes)[:1].astype("int64") * is_whole
    size = _largest_original(images).astype("int64") * is_whole + is_packed
    count, size = count.reshape([1]), size.reshape([2])  # Paddle 2 loses their lengths
    rows = paddle.arange(count + 1)  # a GPU's kernels refuse to work on no rows
    whole = _whole_masks(masks, boxes, counts, images, rows, size).astype("int32").flatten()
    packed = (masks.packed().flatten() * BOX_MASK_LEVELS).round().astype("int32")
    length = paddle.shape(packed).astype("int64")
    shape = paddle.concat([count + is_packed, size[:1], size[1:] * is_whole + length * is_packed])
    shape = shape.reshape([3])
    end = is_packed + shape[:1] * shape[1:2] * shape[2:]
    return paddle.slice(paddle.concat([whole, packed]), [0], is_packed, end).reshape(shape)


def _whole_masks(
    masks: PrototypeMasks, boxes: Tensor, counts: Tensor, images: Images, rows: Tensor, size: Tensor
) -> Tensor:
    """As `Prototypes.patches`, for `rows` that may end one after the last detection."""
    coefficients, boxes = (
        paddle.concat([one, paddle.zeros([1, width])]).gather(rows)
        for one, width in ((masks.coefficients, masks.prototypes.shape[1]), (boxes, 4))
    )
    ends, rows = counts.astype("float32").cumsum(0), rows.astype("float32").unsqueeze(1)
    in_image = ((rows >= ends - counts.astype("float32")) & (rows < ends)).astype("float32")
    spread = (in_image.unsqueeze(2) * coefficients.unsqueeze(1)).flatten(1)
    cells, inputs = paddle.shape(masks.prototypes)[2:], paddle.shape(images.image)[2:]
    values = paddle.matmul(spread, masks.prototypes.flatten(2).flatten(0, 1))
    values = values.reshape([-1, cells[0], cells[1]])
    scales = (in_image.unsqueeze(2) * images.scale_factor).sum(axis=1)
    weights = []
    for axis in (0, 1):
        scale, length = scales[:, axis : axis + 1], inputs[axis].astype("float32")
        centers = (paddle.arange(size[axis]).astype("float32") + 0.5) * scale
        bins = paddle.arange(cells[axis]).astype("float32")
        positions = F.relu(centers * cells[axis].astype("float32") / length - 0.5)
        hats = F.relu(1 - (paddle.minimum(positions, bins[-1:]).unsqueeze(2) - bins).abs())
        if masks.within_boxes:
            start, end = ((boxes[:, n : n + 1] * scale).ceil() for n in (1 - axis, 3 - axis))
            centers = paddle.minimum(centers.clip(min=0.5), length - 0.5)
            hats *= (paddle.minimum(centers - start, end - centers) + 0.5).clip(0, 1).unsqueeze(2)
        weights.append(hats)
    values = F.sigmoid(values) if masks.within_boxes else values
    resized = paddle.matmul(paddle.matmul(weights[0], values), weights[1].transpose([0, 2, 1]))
    return resized > masks.threshold


def _largest_original(images: Images) -> Tensor:
    return paddle.floor(images.im_shape / images.scale_factor + 0.5).max(axis=0)


def _interpolation_weights(start: Tensor, end: Tensor, pixels: Tensor, side: int) -> Tensor:
    """[N, pixels, side]: each pixel's weights for the `side` bins from `start` to `end`."""
    centers = paddle.arange(pixels.astype("int64")).astype("float32") + 0.5
    bin_size = (end - start).clip(min=1e-6) / side
    positions = (centers.unsqueeze(0) - start.unsqueeze(1)) / bin_size.unsqueeze(1) - 0.5
    return F.relu(1 - (positions.unsqueeze(2) - paddle.arange(side).astype("float32")).abs())
