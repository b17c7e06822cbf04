"""A batch as NumPy arrays, small enough to pass between processes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures import Detections
from ppdet_lite.structures.geometry import Size


class Normalization(NamedTuple):
    """`pixel * scale + shift`, for each channel."""

    scale: tuple[float, ...] = (1.0, 1.0, 1.0)
    shift: tuple[float, ...] = (0.0, 0.0, 0.0)

    def apply(self, image: NDArray[Any]) -> NDArray[np.float32]:
        return image * np.array(self.scale, np.float32) + np.array(self.shift, np.float32)


@dataclass(frozen=True)
class HostBatch:
    """`batches.Images` and `batches.Targets` before normalisation and the move to a device."""

    pixels: NDArray[Any]  # [B, H, W, 3] uint8; float32 if a transform needed that
    normalization: Normalization
    extents: NDArray[np.int64]  # [B, 2]: height and width before the batch was padded with 0
    padded_sizes: tuple[Size, ...]  # each image's size if it were in a batch by itself
    im_shape: NDArray[np.float32]  # `extents` without `Pad`'s bottom and right padding
    scale_factor: NDArray[np.float32]
    image_ids: tuple[int, ...]
    paths: tuple[Path, ...]
    boxes: NDArray[np.float32]
    labels: NDArray[np.int64]
    valid: NDArray[np.bool_]
    crowd: NDArray[np.bool_]
    weights: NDArray[np.float32]
    counts: tuple[int, ...]
    extra: Mapping[str, Any]  # each column as an array or a tuple, with an entry for each image
    metadata: tuple[Mapping[str, Any], ...]
    skipped: tuple[str, ...] = ()  # the errors of unreadable images that were replaced
    ignored_boxes: NDArray[np.float32] | None = None
    ignored_classes: NDArray[np.float32] | None = None
    image_labels: NDArray[np.int64] | None = None

    @property
    def image_shape(self) -> tuple[int, int, int, int]:
        batch, height, width, _ = self.pixels.shape
        return batch, 3, height, width

    def select(self, rows: list[int], size: Size) -> HostBatch:
        """The images at `rows`, padded only to `size`."""
        if len(rows) == len(self.pixels):
            return self

        def pick(values: Any) -> Any:
            is_array = isinstance(values, np.ndarray)
            return values[rows] if is_array else tuple(values[row] for row in rows)

        not_per_image = {"pixels", "normalization", "extra", "skipped"}
        keys = {field.name for field in fields(self)} - not_per_image
        return replace(
            self,
            pixels=self.pixels[rows, : size[0], : size[1]],
            extra={name: pick(values) for name, values in self.extra.items()},
            **{key: pick(getattr(self, key)) for key in keys if getattr(self, key) is not None},
        )

    def image(self, out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
        """The normalised images, as [B, 3, H, W]."""
        image = np.empty(self.image_shape, np.float32) if out is None else out
        for planes, pixels, (rows, columns) in zip(image, self.pixels, self.extents, strict=True):
            channels = zip(planes, cv2.split(pixels), *self.normalization, strict=True)
            for plane, channel, scale, shift in channels:
                np.multiply(channel, np.float32(scale), out=plane)
                if shift:
                    plane += np.float32(shift)
            planes[:, rows:] = 0
            planes[:, :, columns:] = 0
        return image


def detect_by_size(
    padded_sizes: Sequence[Size], detect: Callable[[list[int], Size], list[Detections]]
) -> list[Detections]:
    """Call `detect(rows, size)` for each padded size in a batch, and restore the batch's order.

    Padding changes a model's detections, so an image is never padded to match another.
    """
    detections: dict[int, Detections] = {}
    for size in dict.fromkeys(padded_sizes):
        rows = [row for row, padded_size in enumerate(padded_sizes) if padded_size == size]
        detections.update(zip(rows, detect(rows, size), strict=True))
    return [detections[row] for row in range(len(padded_sizes))]
