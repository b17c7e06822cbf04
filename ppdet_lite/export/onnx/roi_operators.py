"""Paddle's RoI operators built from standard ONNX operators, for any batch size.

Each function takes the operator's inputs and attributes and returns its outputs, with None for an
output that no model reads. RoIs are rows in image order, with an int32 count for each image.
"""

from __future__ import annotations

import math
from typing import Any

from onnx import TensorProto

from ppdet_lite.export.onnx.builder import Builder, arange

_INT32, _INT64 = TensorProto.INT32, TensorProto.INT64
_MAX_LOG_SCALE = math.log(1000 / 16)
_NO_LOGIT = -1e30


def _image_indices(op: Builder, rows: str, counts: str) -> str:
    """The index of each row's image in the batch."""
    ends = op("CumSum", op("Cast", counts, to=_INT64), 0)
    is_past = op("GreaterOrEqual", op("Unsqueeze", arange(op, rows), [1]), ends)
    return op("ReduceSum", op("Cast", is_past, to=_INT64), [1], keepdims=0)


def _count_by_image(op: Builder, images: str, of_images: str) -> str:
    """How often each position along the first axis of `of_images` occurs in `images`."""
    images = op("Concat", images, [-1], axis=0)  # a sum over no columns loses its shape
    in_image = op("Equal", op("Unsqueeze", arange(op, of_images), [1]), images)
    return op("ReduceSum", op("Cast", in_image, to=_INT32), [1], keepdims=0)


def _halves(op: Builder, boxes: str) -> list[str]:
    """Split the last axis in two: the corners of boxes, or the shifts and scales of deltas."""
    return op("Split", boxes, outputs=2, axis=-1)


def generate_proposals(
    op: Builder, logits: str, deltas: str, im_shape: str, anchors: str, _: str, **settings: Any
) -> list[Any]:
    logits = op("Reshape", op("Transpose", logits, perm=[0, 2, 3, 1]), [0, -1])
    deltas = op("Reshape", op("Transpose", deltas, perm=[0, 2, 3, 1]), [0, -1, 4])
    top_k = op("Min", op("Shape", logits, start=1), [settings["pre_nms_top_n"]])
    logits, indices = op("TopK", logits, top_k, outputs=2, axis=1)
    deltas = op("GatherND", deltas, op("Unsqueeze", indices, [2]), batch_dims=1)
    shift, log_scale = _halves(op, deltas)
    top_left, bottom_right = _halves(op, op("Gather", anchors, indices))
    size = op("Sub", bottom_right, top_left)
    centre = op("Add", top_left, op("Mul", op("Add", shift, 0.5), size))
    half = op("Mul", op("Exp", op("Min", log_scale, _MAX_LOG_SCALE)), op("Mul", size, 0.5))
    limits = op("Unsqueeze", op("Gather", im_shape, [1, 0], axis=1), [1])
    top_left = op("Relu", op("Min", op("Sub", centre, half), limits))
    bottom_right = op("Relu", op("Min", op("Add", centre, half), limits))
    boxes = op("Concat", top_left, bottom_right, axis=2)
    shortest = op("ReduceMin", op("Sub", bottom_right, top_left), axes=[2], keepdims=0)
    is_large = op("GreaterOrEqual", shortest, max(float(settings["min_size"]), 1.0))
    logits = op("Unsqueeze", op("Where", is_large, logits, _NO_LOGIT), [1])
    thresholds = [float(settings["nms_thresh"])], [_NO_LOGIT]
    kept = op("NonMaxSuppression", boxes, logits, [settings["post_nms_top_n"]], *thresholds)
    boxes = op("GatherND", boxes, op("Gather", kept, [0, 2], axis=1))
    # Paddle's output is never empty, so the last image gets an empty box that ranks last.
    last_image = op("Sub", op("Shape", im_shape, end=1), 1)
    images = op("Concat", op("Gather", kept, 0, axis=1), last_image, axis=0)
    return [
        op("Concat", boxes, [[0.0] * 4], axis=0),
        op("Unsqueeze", op("Concat", op("GatherND", logits, kept), [_NO_LOGIT], axis=0), [1]),
        _count_by_image(op, images, im_shape),
    ]


def distribute_fpn_proposals(op: Builder, boxes: str, counts: str, **settings: Any) -> list[Any]:
    top_left, bottom_right = _halves(op, boxes)
    area = op("ReduceProd", op("Relu", op("Sub", bottom_right, top_left)), axes=[1], keepdims=0)
    scale = op("Add", op("Div", op("Sqrt", area), float(settings["refer_scale"])), 1e-6)
    lowest, highest = settings["min_level"], settings["max_level"]
    thresholds = [2.0 ** (n - settings["refer_level"]) for n in range(lowest + 1, highest + 1)]
    is_above = op("GreaterOrEqual", op("Unsqueeze", scale, [1]), thresholds)
    levels = op("ReduceSum", op("Cast", is_above, to=_INT64), [1], keepdims=0)
    images, positions = _image_indices(op, boxes, counts), arange(op, boxes)
    in_level = (op("Equal", levels, n) for n in range(len(thresholds) + 1))
    rows = [op("Reshape", op("NonZero", mask), [-1]) for mask in in_level]
    restore_index = op("ScatterElements", positions, op("Concat", *rows, axis=0), positions)
    return [
        *(op("Gather", boxes, own) for own in rows),
        *(_count_by_image(op, op("Gather", images, own), counts) for own in rows),
        op("Cast", op("Unsqueeze", restore_index, [1]), to=_INT32),
    ]


def roi_align(op: Builder, feature: str, boxes: str, counts: str, **settings: Any) -> list[Any]:
    pooled = op(
        "RoiAlign",
        feature,
        boxes,
        _image_indices(op, boxes, counts),
        coordinate_transformation_mode="half_pixel" if settings["aligned"] else "output_half_pixel",
        output_height=settings["pooled_height"],
        output_width=settings["pooled_width"],
        sampling_ratio=max(settings["sampling_ratio"], 0),
        spatial_scale=float(settings["spatial_scale"]),
    )
    return [pooled]
