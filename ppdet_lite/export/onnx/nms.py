"""Paddle's multi-class NMS and Matrix NMS from standard ONNX operators, for any batch size."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from onnx import TensorProto

from ppdet_lite.export.onnx.builder import Builder, arange
from ppdet_lite.runtime.nms import NMS, MatrixNMS, Suppression

_NO_LIMIT = 1 << 30
_NO_SCORE = -1.0
_MAX_MATRIX_SIDE = 4096
_TINY = 1e-12


def multiclass_nms(
    op: Builder, boxes: str, scores: str, counts: str | None = None, **settings: Any
) -> list[Any]:
    """Paddle's `multiclass_nms3`. Returns the rows, the indices of their boxes, and the counts."""
    nms = NMS(**{field.name: settings[field.name] for field in fields(NMS)})
    if counts is None:
        return _dense_nms(op, boxes, scores, nms)
    return _roi_nms(op, boxes, scores, counts, nms)


def _dense_nms(op: Builder, boxes: str, scores: str, nms: NMS) -> list[str]:
    """For boxes [B, M, 4] and scores [B, classes, M]."""
    top_scores = scores if nms.nms_top_k < 0 else _top_scores(op, scores, nms)
    selected = _non_max_suppression(op, boxes, top_scores, nms)
    kept, counts = _keep_top_k(op, selected, scores, nms.keep_top_k)
    kept_boxes = op("GatherND", boxes, op("Gather", kept, [0, 2], axis=1))
    image, box = (op("Gather", kept, [column], axis=1) for column in (0, 2))
    index = op("Add", op("Mul", image, op("Shape", scores, start=2)), box)  # among B * M boxes
    rows = _detection_rows(op, kept, scores, kept_boxes)
    return [rows, op("Cast", index, to=TensorProto.INT32), counts]


def matrix_nms(op: Builder, boxes: str, scores: str, **settings: Any) -> list[Any]:
    """Paddle's `matrix_nms`, on at most each image's 4096 best pairs of a box and a class."""
    nms = MatrixNMS(**{field.name: settings[field.name] for field in fields(MatrixNMS)})
    flat = op("Flatten", scores if nms.nms_top_k < 0 else _top_scores(op, scores, nms), axis=1)
    is_candidate = op("Cast", op("Greater", flat, float(nms.score_threshold)), to=TensorProto.INT32)
    most = op("ReduceMax", op("ReduceSum", is_candidate, [1], keepdims=0))
    side = op("Min", op("Max", op("Cast", most, to=TensorProto.INT64), [1]), [_MAX_MATRIX_SIDE])
    best, pairs = op("TopK", flat, side, outputs=2, axis=1)
    size = op("Shape", scores, start=2)
    labels, indices = op("Div", pairs, size), op("Unsqueeze", op("Mod", pairs, size), [2])
    ranked = op("GatherND", boxes, indices, batch_dims=1)
    lowered = op("Mul", best, _matrix_decay(op, ranked, labels, nms))
    is_over = op("Greater", best, float(nms.score_threshold))
    is_kept = op("And", is_over, op("Greater", lowered, float(nms.post_threshold)))
    kept, counts = _keep_top_k(op, _positions(op, is_kept), lowered, nms.keep_top_k)
    columns = [
        op("Unsqueeze", one, [2]) for one in (op("Cast", labels, to=TensorProto.FLOAT), lowered)
    ]
    return [op("GatherND", op("Concat", *columns, ranked, axis=2), kept), None, counts]


def _matrix_decay(op: Builder, ranked: str, labels: str, nms: MatrixNMS) -> str:
    """[B, K]: the factor of each score, for boxes [B, K, 4] that are sorted by score."""

    def pairwise(operator: str, values: str) -> str:
        return op(operator, op("Unsqueeze", values, [2]), op("Unsqueeze", values, [1]))

    offset = 0.0 if nms.normalized else 1.0
    x1, y1, x2, y2 = (op("Gather", ranked, edge, axis=2) for edge in range(4))
    width, height = (
        op("Sub", pairwise("Min", b), pairwise("Max", a)) for a, b in ((x1, x2), (y1, y2))
    )
    areas = op("Mul", *(op("Add", op("Sub", b, a), offset) for a, b in ((x1, x2), (y1, y2))))
    intersection = op("Mul", op("Add", width, offset), op("Add", height, offset))
    union = op("Max", op("Sub", pairwise("Add", areas), intersection), _TINY)
    ranks = op("Range", 0, op("Squeeze", op("Shape", labels, start=1), [0]), 1)
    is_earlier_of_class = op(
        "And", pairwise("Equal", labels), pairwise("Greater", op("Unsqueeze", ranks, [0]))
    )
    counts = op("And", is_earlier_of_class, op("GreaterOrEqual", op("Min", width, height), 0.0))
    ious = op("Where", counts, op("Div", intersection, union), 0.0)
    max_iou = op("Unsqueeze", op("ReduceMax", ious, axes=[2], keepdims=0), [1])
    if nms.use_gaussian:
        difference = op("Sub", op("Mul", max_iou, max_iou), op("Mul", ious, ious))
        decay = op("Exp", op("Mul", difference, float(nms.gaussian_sigma)))
    else:  # 0 / 0 counts as 1
        decay = op("Div", *(op("Max", op("Sub", 1.0, one), _TINY) for one in (ious, max_iou)))
    return op("ReduceMin", decay, axes=[2], keepdims=0)


def _top_scores(op: Builder, scores: str, nms: Suppression) -> str:
    """Blank all but each class's `nms_top_k` best. Only classes with more candidates are ranked."""
    is_candidate = op("Greater", scores, float(nms.score_threshold))
    counts = op("ReduceSum", op("Cast", is_candidate, to=TensorProto.FLOAT), [2], keepdims=0)
    crowded = _positions(op, op("Greater", counts, float(nms.nms_top_k)))
    # With a spare row, since a TopK of no rows crashes ONNX Runtime 1.24.
    rows = op("Pad", op("GatherND", scores, crowded), [0, 0, 1, 0], _NO_SCORE)
    limit = op("Min", op("Shape", scores, start=2), [nms.nms_top_k])
    best, indices = op("TopK", rows, limit, outputs=2, axis=1, sorted=0)
    blank = op("Expand", [_NO_SCORE], op("Shape", rows))
    top = op("Slice", op("ScatterElements", blank, indices, best, axis=1), [0], [-1], [0])
    return op("ScatterND", scores, crowded, top)


def _positions(op: Builder, mask: str) -> str:
    """[N, 2]: where a matrix is true. OpenVINO refuses the operator `Compress`."""
    return op("Transpose", op("NonZero", mask), perm=[1, 0])


def _roi_nms(op: Builder, boxes: str, scores: str, counts: str, nms: NMS) -> list[Any]:
    """For boxes [R, classes, 4]. Each class of each image is one batch item of ONNX's operator."""
    counts = op("Unsqueeze", op("Cast", counts, to=TensorProto.INT64), [1])
    indices = op("Range", 0, op("ReduceMax", counts, keepdims=0), 1)
    is_valid = op("Less", indices, counts)
    rows = op("Where", is_valid, op("Add", op("CumSum", counts, 0, exclusive=1), indices), 0)
    scores = op("Where", op("Unsqueeze", is_valid, [2]), op("Gather", scores, rows), _NO_SCORE)
    scores = op("Transpose", scores, perm=[0, 2, 1])  # [B, classes, RoIs]
    boxes = op("Transpose", op("Gather", boxes, rows), perm=[0, 2, 1, 3])
    if nms.nms_top_k >= 0:
        top_k = op("Min", op("Shape", scores, start=2), [nms.nms_top_k])
        scores, best = op("TopK", scores, top_k, outputs=2, axis=2)
        boxes = op("GatherND", boxes, op("Unsqueeze", best, [3]), batch_dims=2)
    item_boxes = op("Reshape", op("Flatten", boxes, axis=2), [0, -1, 4])
    item_scores = op("Unsqueeze", op("Flatten", scores, axis=2), [1])
    selected = _non_max_suppression(op, item_boxes, item_scores, nms)
    item, index = (op("Gather", selected, [column], axis=1) for column in (0, 2))
    classes = op("Shape", scores, start=1, end=2)
    selected = op("Concat", op("Div", item, classes), op("Mod", item, classes), index, axis=1)
    kept, kept_counts = _keep_top_k(op, selected, scores, nms.keep_top_k)
    return [_detection_rows(op, kept, scores, op("GatherND", boxes, kept)), None, kept_counts]


def _non_max_suppression(op: Builder, boxes: str, scores: str, nms: NMS) -> str:
    """ONNX's own operator. [N, 3]: the batch item, class and box index of each kept box."""
    if not nms.normalized:
        boxes = op("Add", boxes, [0.0, 0.0, 1.0, 1.0])
    max_kept = _NO_LIMIT if nms.keep_top_k < 0 else nms.keep_top_k
    thresholds = [float(nms.nms_threshold)], [float(nms.score_threshold)]
    return op("NonMaxSuppression", boxes, scores, [max_kept], *thresholds)


def _keep_top_k(op: Builder, selected: str, scores: str, limit: int) -> tuple[str, str]:
    """The `limit` best rows of `selected` for each image, in image order, and their counts."""
    images = op("Unsqueeze", arange(op, scores), [1])
    in_image = op("Equal", images, op("Gather", selected, 0, axis=1))
    table = op("Where", in_image, op("GatherND", scores, selected), _NO_SCORE)
    table = op("Pad", table, [0, 0, 0, 1], _NO_SCORE)  # one column, even with no detections
    width = op("Min", op("Shape", table, start=1), [_NO_LIMIT if limit < 0 else limit])
    best, indices = op("TopK", table, width, outputs=2, axis=1)
    is_valid = op("Greater", best, _NO_SCORE)
    kept = op("Gather", selected, op("GatherND", indices, _positions(op, is_valid)), axis=0)
    counts = op("ReduceSum", op("Cast", is_valid, to=TensorProto.INT32), [1], keepdims=0)
    return kept, counts


def _detection_rows(op: Builder, kept: str, scores: str, kept_boxes: str) -> str:
    """[N, 6]: the label, score and box of each kept row."""
    labels = op("Cast", op("Gather", kept, [1], axis=1), to=TensorProto.FLOAT)
    kept_scores = op("Unsqueeze", op("GatherND", scores, kept), [1])
    return op("Concat", labels, kept_scores, kept_boxes, axis=1)
