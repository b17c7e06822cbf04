"""Paddle's operators on regions in ONNX's own, for any batch size.

Each takes the operator's inputs and attributes, and gives its results: None for one that no model
reads. Regions are rows, image after image, with int32 counts of each image's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from onnx import TensorProto

from ppdet_lite.errors import ExportError
from ppdet_lite.export.onnx_nms import NO_LIMIT, NO_SCORE, Builder, best_of_each_image

_FLOAT, _INT32, _INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
_MOST_GROWTH = math.log(1000 / 16)
_NO_LOGIT = -1e30


def _positions(op: Builder, tensor: str) -> str:
    """0, 1, 2, ... along the first axis."""
    return op("Range", 0, op("Squeeze", op("Shape", tensor, end=1)), 1)


def _image_of_each(op: Builder, rows: str, counts: str) -> str:
    ends = op("CumSum", op("Cast", counts, to=_INT64), 0)
    is_past = op("GreaterOrEqual", op("Unsqueeze", _positions(op, rows), [1]), ends)
    return op("ReduceSum", op("Cast", is_past, to=_INT64), [1], keepdims=0)


def _count_by_image(op: Builder, images: str, of_images: str) -> str:
    """How often each position along the first axis of `of_images` occurs in `images`."""
    images = op("Concat", images, [-1], axis=0)  # a sum over no columns loses its shape
    is_own = op("Equal", op("Unsqueeze", _positions(op, of_images), [1]), images)
    return op("ReduceSum", op("Cast", is_own, to=_INT32), [1], keepdims=0)


def _halves(op: Builder, boxes: str) -> list[str]:
    return op("Split", boxes, outputs=2, axis=-1)


def _generate_proposals(
    op: Builder, logits: str, deltas: str, im_shape: str, anchors: str, _: str, **settings: Any
) -> list[Any]:
    logits = op("Reshape", op("Transpose", logits, perm=[0, 2, 3, 1]), [0, -1])
    deltas = op("Reshape", op("Transpose", deltas, perm=[0, 2, 3, 1]), [0, -1, 4])
    most = op("Min", op("Shape", logits, start=1), [settings["pre_nms_top_n"]])
    logits, places = op("TopK", logits, most, outputs=2, axis=1)
    shift, growth = _halves(op, op("GatherND", deltas, op("Unsqueeze", places, [2]), batch_dims=1))
    first, last = _halves(op, op("Gather", anchors, places))
    size = op("Sub", last, first)
    centre = op("Add", first, op("Mul", op("Add", shift, 0.5), size))
    half = op("Mul", op("Exp", op("Min", growth, _MOST_GROWTH)), op("Mul", size, 0.5))
    limits = op("Unsqueeze", op("Gather", im_shape, [1, 0], axis=1), [1])
    first, last = (op("Relu", op("Min", op(sign, centre, half), limits)) for sign in ("Sub", "Add"))
    boxes = op("Concat", first, last, axis=2)
    shortest = op("ReduceMin", op("Sub", last, first), axes=[2], keepdims=0)
    is_large = op("GreaterOrEqual", shortest, max(float(settings["min_size"]), 1.0))
    logits = op("Unsqueeze", op("Where", is_large, logits, _NO_LOGIT), [1])
    thresholds = [float(settings["nms_thresh"])], [_NO_LOGIT]
    kept = op("NonMaxSuppression", boxes, logits, [settings["post_nms_top_n"]], *thresholds)
    counts = _count_by_image(op, op("Gather", kept, 0, axis=1), im_shape)
    kept = op("Concat", kept, [[0, 0, 0]], axis=0)  # uncounted: like Paddle's, never without rows
    return [
        op("GatherND", boxes, op("Gather", kept, [0, 2], axis=1)),
        op("Unsqueeze", op("GatherND", logits, kept), [1]),
        counts,
    ]


def _distribute_fpn_proposals(op: Builder, boxes: str, counts: str, **settings: Any) -> list[Any]:
    first, last = _halves(op, boxes)
    area = op("ReduceProd", op("Relu", op("Sub", last, first)), axes=[1], keepdims=0)
    scale = op("Add", op("Div", op("Sqrt", area), float(settings["refer_scale"])), 1e-6)
    lowest, highest = settings["min_level"], settings["max_level"]
    thresholds = [2.0 ** (n - settings["refer_level"]) for n in range(lowest + 1, highest + 1)]
    is_above = op("GreaterOrEqual", op("Unsqueeze", scale, [1]), thresholds)
    levels = op("ReduceSum", op("Cast", is_above, to=_INT64), [1], keepdims=0)
    images, positions = _image_of_each(op, boxes, counts), _positions(op, boxes)
    rows = [op("Compress", positions, op("Equal", levels, n)) for n in range(len(thresholds) + 1)]
    restoring = op("ScatterElements", positions, op("Concat", *rows, axis=0), positions)
    return [
        *(op("Gather", boxes, own) for own in rows),
        *(_count_by_image(op, op("Gather", images, own), counts) for own in rows),
        op("Cast", op("Unsqueeze", restoring, [1]), to=_INT32),
    ]


def _roi_align(op: Builder, feature: str, boxes: str, counts: str, **settings: Any) -> list[Any]:
    pooled = op(
        "RoiAlign",
        feature,
        boxes,
        _image_of_each(op, boxes, counts),
        coordinate_transformation_mode="half_pixel" if settings["aligned"] else "output_half_pixel",
        output_height=settings["pooled_height"],
        output_width=settings["pooled_width"],
        sampling_ratio=max(settings["sampling_ratio"], 0),
        spatial_scale=float(settings["spatial_scale"]),
    )
    return [pooled]


def _multiclass_nms3(
    op: Builder, boxes: str, scores: str, counts: str, **settings: Any
) -> list[Any]:
    """For boxes [R, classes, 4]. Each class of each image is a batch item of ONNX's NMS."""
    if settings["nms_eta"] < 1:
        raise ExportError("ONNX's NMS has no nms_eta. Set it to 1, or use --format paddle.")
    counts = op("Unsqueeze", op("Cast", counts, to=_INT64), [1])
    places = op("Range", 0, op("ReduceMax", counts, keepdims=0), 1)
    is_real = op("Less", places, counts)
    rows = op("Where", is_real, op("Add", op("CumSum", counts, 0, exclusive=1), places), 0)
    scores = op("Where", op("Unsqueeze", is_real, [2]), op("Gather", scores, rows), NO_SCORE)
    scores = op("Transpose", scores, perm=[0, 2, 1])  # [B, classes, places]
    boxes = op("Transpose", op("Gather", boxes, rows), perm=[0, 2, 1, 3])
    if settings["nms_top_k"] >= 0:
        most = op("Min", op("Shape", scores, start=2), [settings["nms_top_k"]])
        scores, best = op("TopK", scores, most, outputs=2, axis=2)
        boxes = op("GatherND", boxes, op("Unsqueeze", best, [3]), batch_dims=2)
    outlines = boxes if settings["normalized"] else op("Add", boxes, [0.0, 0.0, 1.0, 1.0])
    limit = settings["keep_top_k"]
    selected = op(
        "NonMaxSuppression",
        op("Reshape", op("Flatten", outlines, axis=2), [0, -1, 4]),
        op("Unsqueeze", op("Flatten", scores, axis=2), [1]),
        [NO_LIMIT if limit < 0 else limit],
        [float(settings["nms_threshold"])],
        [float(settings["score_threshold"])],
    )
    item, place = (op("Gather", selected, [column], axis=1) for column in (0, 2))
    classes = op("Shape", scores, start=1, end=2)
    selected = op("Concat", op("Div", item, classes), op("Mod", item, classes), place, axis=1)
    kept, kept_counts = best_of_each_image(op, selected, scores, limit)
    labels = op("Cast", op("Gather", kept, [1], axis=1), to=_FLOAT)
    columns = (
        labels,
        op("Unsqueeze", op("GatherND", scores, kept), [1]),
        op("GatherND", boxes, kept),
    )
    return [op("Concat", *columns, axis=1), None, kept_counts]


OPERATORS: dict[str, Callable[..., list[Any]]] = {
    "generate_proposals": _generate_proposals,
    "distribute_fpn_proposals": _distribute_fpn_proposals,
    "roi_align": _roi_align,
    "multiclass_nms3": _multiclass_nms3,
}
