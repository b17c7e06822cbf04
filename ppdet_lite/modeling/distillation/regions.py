"""The parts of an image that distillation gives more weight, from the ground truth."""

from __future__ import annotations

import paddle
from paddle import Tensor

from ppdet_lite.batches import Batch, Targets
from ppdet_lite.modeling.assigners.parts import max_over_objects
from ppdet_lite.modeling.boxes import area, intersection_and_union, split_edges
from ppdet_lite.modeling.grid import Grid
from ppdet_lite.modeling.tensors import arange, topk

_ATSS_TOPK = 9
_VLR_LOWER_BOUND = 0.25  # of ATSS's threshold


def inverse_areas(batch: Batch, height: int, width: int) -> Tensor:
    """[B, height, width]: 1 over the cells of the smallest box that covers a cell, or 0."""
    rows, columns = batch.images.image.shape[2:]

    def span(start: Tensor, end: Tensor, pixels: int, cells: int) -> Tensor:
        first = (start * (cells / pixels)).floor().clip(min=0)
        last = -(end * (-cells / pixels)).floor()
        index = arange(cells, "float32")
        return ((index >= first) & (index <= last)).astype("float32") / (last - first + 1)

    def weights(boxes: Tensor, valid: Tensor) -> Tensor:
        x1, y1, x2, y2 = boxes.split(4, axis=2)
        down, across = span(y1, y2, rows, height), span(x1, x2, columns, width)
        return (down.unsqueeze(3) * across.unsqueeze(2)).flatten(2) * valid

    valid = batch.targets.valid.astype("float32").unsqueeze(2)
    return max_over_objects(weights, batch.targets.boxes, valid).reshape([-1, height, width])


def valuable_localization_region(grid: Grid, targets: Targets) -> Tensor:
    """[B, M]: the IoU of each anchor whose distance IoU just misses ATSS's threshold, or 0."""
    anchors = left, top, right, bottom = split_edges(grid.anchors)
    x, y, _, _ = split_edges(grid.centers)

    def weights(boxes: Tensor, valid: Tensor) -> Tensor:
        x1, y1, x2, y2 = edges = boxes.split(4, axis=2)
        overlap, union = intersection_and_union(anchors, edges)
        ious, dx, dy = overlap / union, x - (x1 + x2) * 0.5, y - (y1 + y2) * 0.5
        distances = dx * dx + dy * dy
        width = paddle.maximum(right, x2) - paddle.minimum(left, x1)
        height = paddle.maximum(bottom, y2) - paddle.minimum(top, y1)
        # Over the anchor's area and not the union, as in PaddleDetection.
        distance_ious = overlap / area(anchors) - distances / (width * width + height * height)
        limit = _atss_threshold(ious, distances, grid)
        is_near = (distance_ious < limit) & (distance_ious >= limit * _VLR_LOWER_BOUND)
        return ious * is_near.astype("float32") * valid

    return max_over_objects(weights, targets.boxes, targets.valid.astype("float32").unsqueeze(2))


def _atss_threshold(ious: Tensor, distances: Tensor, grid: Grid) -> Tensor:
    """The mean plus the standard deviation of the IoUs of each level's nearest anchors."""
    levels = (one.flatten(0, 1).split(grid.level_sizes, axis=1) for one in (ious, distances))
    nearest = [
        paddle.index_sample(values, topk(key, min(_ATSS_TOPK, size), largest=False)[1])
        for values, key, size in zip(*levels, grid.level_sizes, strict=True)
    ]
    values = paddle.concat(nearest, axis=1).reshape([*ious.shape[:2], -1])
    mean = values.mean(axis=2, keepdim=True)
    squares = ((values - mean) ** 2).sum(axis=2, keepdim=True)
    return mean + (squares / max(values.shape[2] - 1, 1)).sqrt()
