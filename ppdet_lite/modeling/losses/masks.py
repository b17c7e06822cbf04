"""The targets and the losses of masks that are predicted over the whole input, at a stride."""

from __future__ import annotations

import cv2
import numpy as np
import paddle.nn.functional as F
from numpy.typing import NDArray
from paddle import Tensor

from ppdet_lite.batches import Batch
from ppdet_lite.columns import MASKS
from ppdet_lite.columns.masks import as_rle
from ppdet_lite.columns.patches import Patch
from ppdet_lite.modeling.assigners.masks import require_masks

FULL_COVERAGE = 255


def mask_targets(batch: Batch, stride: int, *, at_corners: bool = False) -> NDArray[np.uint8]:
    """[objects, H / stride, W / stride]: how much of each cell an object covers, from 0 to 255.

    With `at_corners`, a cell's top left pixel decides for all of it.
    """
    targets, (height, width) = batch.targets, batch.images.image.shape[2:]
    require_masks(targets)
    planes = np.zeros((sum(targets.counts), -(-height // stride), -(-width // stride)), np.uint8)
    masks = (one for column in targets.extra.get(MASKS, ()) for one in column.values)
    for plane, mask in zip(planes, masks, strict=True):
        patch = Patch.of_rle(as_rle(mask, (height, width)))
        (row, top), (column, left) = divmod(patch.y, stride), divmod(patch.x, stride)
        bottom, right = -np.add(patch.pixels.shape, (top, left)) % stride
        pixels = np.pad(patch.pixels * np.uint8(FULL_COVERAGE), [(top, bottom), (left, right)])
        cells = pixels[::stride, ::stride]
        if not at_corners:
            cells = cv2.resize(pixels, cells.shape[::-1], interpolation=cv2.INTER_AREA)
        Patch(cells, column, row).within(plane)[:] = cells
    return planes


def dice_loss(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Milletari et al., 2016, along the last axis. Two empty masks have a loss of 0."""
    probabilities = F.sigmoid(logits)
    parts = probabilities * targets, probabilities + targets
    intersection, total = (
        (part if weights is None else part * weights).sum(axis=-1) for part in parts
    )
    return 1 - (2 * intersection + 1) / (total + 1)
