"""Decode, in NumPy, the outputs of a graph that was exported without its post-processing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Count
from ppdet_lite.transforms import HostBatch

Arrays = list[NDArray[Any]]


def decode_levels(
    outputs: Arrays, input_size: Sequence[int], strides: Sequence[int], cell_offset: float
) -> Arrays:
    """PicoDet's scores and distance logits of each level, as candidates in the input's pixels."""
    boxes = []
    for logits, stride in zip(outputs[len(strides) :], strides, strict=True):
        rows, columns = (np.arange(math.ceil(side / stride)) + cell_offset for side in input_size)
        centers = np.stack(np.meshgrid(columns, rows) * 2, axis=2).reshape(-1, 4)
        probabilities = _softmax(logits.reshape(*logits.shape[:2], 4, -1))
        distances = probabilities @ np.arange(probabilities.shape[3])
        boxes.append((centers + distances * (-1, -1, 1, 1)) * stride)
    scores = np.concatenate(outputs[: len(strides)], axis=1).transpose(0, 2, 1)
    return [np.concatenate(boxes, axis=1, dtype=np.float32), scores]


@dataclass(frozen=True)
class QueryDecoder:
    """The settings of `DETRPostProcess`."""

    num_top_queries: Count = 100
    use_focal_loss: bool = False
    bbox_decode_type: Literal["origin", "pad"] = "origin"

    def __call__(self, boxes: NDArray[Any], logits: NDArray[Any], batch: HostBatch) -> Arrays:
        """Turn each query's normalised box and logits into the rows and counts of `Predictions`."""
        sizes = np.floor(batch.im_shape / batch.scale_factor + 0.5)
        if self.bbox_decode_type == "pad":
            sizes *= batch.image_shape[2:] / batch.im_shape
        centers, sides = np.split(boxes * np.tile(sizes[:, None, ::-1], 2), 2, axis=2)
        halves = sides.clip(0) / 2  # D-FINE's opposite edges can cross
        corners = np.concatenate([centers - halves, centers + halves], axis=2)
        kept = [self._top_rows(*image) for image in zip(corners, logits, strict=True)]
        return [np.concatenate(kept, dtype=np.float32), np.array(list(map(len, kept)), np.int32)]

    def _top_rows(self, boxes: NDArray[Any], logits: NDArray[Any]) -> NDArray[Any]:
        if self.use_focal_loss:
            scores = np.exp(-np.logaddexp(0, -logits))  # a sigmoid that cannot overflow
            best = np.argsort(-logits, axis=None, kind="stable")[: self.num_top_queries]
            queries, labels = np.unravel_index(best, logits.shape)
        else:
            scores = _softmax(logits)[:, :-1]  # the last class is the background
            queries = np.argsort(-scores.max(axis=1), kind="stable")[: self.num_top_queries]
            labels = scores[queries].argmax(axis=1)
        return np.column_stack([labels, scores[queries, labels], boxes[queries]])


def _softmax(logits: NDArray[Any]) -> NDArray[Any]:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)
