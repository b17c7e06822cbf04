"""A detector's inputs and outputs. They are NamedTuples because dataclasses cannot be exported."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from paddle import Tensor


class Images(NamedTuple):
    """The inputs of a detector, under the names that an exported model gives them."""

    image: Tensor  # [B, 3, H, W] float32, normalised, padded at the bottom and the right
    im_shape: Tensor  # [B, 2] float32: height and width after resizing, before padding
    scale_factor: Tensor  # [B, 2] float32: y and x, resized over original


class Ignored(NamedTuple):
    """Regions where some classes are not background, padded with zeros to K an image."""

    boxes: Tensor  # [B, K, 4] float32; a class that an image never labelled has one over all of it
    classes: Tensor  # [B, K, classes] float32: 1 for the classes that a region may hold


class Targets(NamedTuple):
    """Labels in one layout for every family, padded with zeros to N >= 1 objects an image."""

    boxes: Tensor  # [B, N, 4] float32: x1, y1, x2, y2 in the pixels of `Images.image`
    labels: Tensor  # [B, N] int64
    valid: Tensor  # [B, N] bool: false for padding, which follows the real objects
    crowd: Tensor  # [B, N] bool
    weights: Tensor  # [B, N] float32
    counts: tuple[int, ...]  # real objects in each image, known without asking the device
    extra: Mapping[str, Any] = {}  # the task's columns, as `Column.collate` gives them
    ignored: Ignored | None = None  # None if the labels of every image are complete
    image_labels: Tensor | None = None  # [B] int64, for classification


def _on_one_rank(value: Tensor) -> Tensor:
    return value


class Batch(NamedTuple):
    """What a loader yields."""

    images: Images
    targets: Targets
    epoch: int = 0
    image_ids: tuple[int, ...] = ()
    paths: tuple[Path, ...] = ()
    skipped: tuple[str, ...] = ()  # why each unreadable image was replaced by another
    normalization: tuple[tuple[float, ...], tuple[float, ...]] = ((1, 1, 1), (0, 0, 0))
    """What each channel's pixels were multiplied by, and what was then added."""
    mean_over_ranks: Callable[[Tensor], Tensor] = _on_one_rank
    """For a loss's normaliser. A collective: every rank must call it equally often."""
    padded_sizes: tuple[tuple[int, int], ...] = ()
    """Each image's height and width in a batch of its own."""
    metadata: tuple[Mapping[str, Any], ...] = ()
    """What transforms attached to each image."""


class Losses(NamedTuple):
    """Scalar terms under the names that the log shows, and their weights in the total."""

    terms: dict[str, Tensor]
    weights: Mapping[str, float] = {}  # 1 where absent; 0 for a term that is only logged


class Candidates(NamedTuple):
    """Boxes before non-maximum suppression, in the pixels of the original images."""

    boxes: Tensor  # [B, M, 4]
    scores: Tensor  # [B, classes, M]


class Predictions(NamedTuple):
    """A batch's detections, image after image, in the pixels of the original images."""

    rows: Tensor  # [N, 6] float32: label, score, x1, y1, x2, y2; a label of -1 is no detection
    counts: Tensor  # [B] int32: rows of each image
    extra: Mapping[str, Tensor] = {}  # [N, ...] for each of the task's columns
