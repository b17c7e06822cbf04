"""From a network's output arrays to the detections of each image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from ppdet_lite.structures import Detections, Rle


def split_detections(
    rows: NDArray[Any],
    counts: NDArray[Any],
    masks: NDArray[Any] | None,
    image_ids: Sequence[int],
    original_sizes: Sequence[Sequence[float]] | NDArray[Any],
) -> list[Detections]:
    """The arrays of `batches.Predictions` as one `Detections` an image, best score first.

    `original_sizes` are heights and widths, to which masks are cut. They are rounded, so
    `im_shape / scale_factor` will do.
    """
    rows = rows.reshape(-1, 6) if counts.any() else np.empty((0, 6), np.float32)
    sizes = np.rint(original_sizes).astype(int)
    found = []
    for image_id, (height, width), count, end in zip(
        image_ids, sizes, counts, np.cumsum(counts), strict=True
    ):
        own = np.arange(end - count, end)
        own = own[rows[own, 0] >= 0]
        own = own[np.argsort(-rows[own, 1], kind="stable")]
        outlines = None
        if masks is not None:
            outlines = tuple(encode_mask(masks[row], height, width) for row in own)
        labels = rows[own, 0].astype(np.int64)
        found.append(Detections(int(image_id), rows[own, 2:], rows[own, 1], labels, outlines))
    return found


def encode_mask(mask: NDArray[Any], height: int, width: int, x: int = 0, y: int = 0) -> Rle:
    """`mask` with its corner at (x, y) of an image of this size, and cut to that image."""
    visible = mask[: height - y, : width - x] > 0
    # Runs go down the columns. They are found within `mask`, since the image may be far larger.
    used = np.flatnonzero(visible.any(axis=0))
    columns, rows = np.nonzero(np.diff(visible.T[used], prepend=False, append=False))
    changes, repeats = np.unique((used[columns] + x) * height + rows + y, return_counts=True)
    changes = changes[(repeats == 1) & (changes < height * width)]
    runs = np.diff(changes, prepend=0, append=height * width).tolist()
    rle = coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)
    counts = rle["counts"].decode("ascii")
    return {"size": [int(height), int(width)], "counts": counts}


def decode_mask(mask: Rle) -> NDArray[np.uint8]:
    return np.ascontiguousarray(coco_mask.decode(mask))
