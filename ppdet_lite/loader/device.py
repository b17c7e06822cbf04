"""Move host batches to tensors on the current device."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from ppdet_lite.batches import Batch, Ignored, Images, Targets
from ppdet_lite.loader.upload import Arrays, Tensors, Upload, choose_uploader, upload
from ppdet_lite.transforms import HostBatch

_SMALL_FIELDS = ("im_shape", "scale_factor", "boxes", "labels", "valid", "crowd", "weights")
_IGNORED_FIELDS = ("ignored_boxes", "ignored_classes")
_OPTIONAL_FIELDS = (*_IGNORED_FIELDS, "image_labels")


def on_device(batches: Iterator[HostBatch], epoch: int) -> Iterator[Batch]:
    if _is_on_cpu():
        for host in batches:
            tensors = {name: paddle.to_tensor(a) for name, a in _small_arrays(host).items()}
            yield _make_batch(host, _normalize_on_cpu(host), tensors, epoch)
    else:
        for host, tensors in _prefetch(batches):
            yield _make_batch(host, _normalize_on_device(tensors), tensors, epoch)


def to_device(host: HostBatch) -> Batch:
    if _is_on_cpu():
        return next(on_device(iter([host]), epoch=0))
    tensors = upload(_device_arrays(host)).tensors
    return _make_batch(host, _normalize_on_device(tensors), tensors, epoch=0)


def _is_on_cpu() -> bool:
    return paddle.get_device() == "cpu"


def _normalize_on_cpu(host: HostBatch) -> paddle.Tensor:
    """Write straight into the tensor's memory, since a copy would cost more than the arithmetic."""
    image = paddle.empty(host.image_shape, "float32")
    start = ctypes.cast(image.data_ptr(), ctypes.POINTER(ctypes.c_float))
    host.image(out=np.ctypeslib.as_array(start, host.image_shape))
    return image


def _small_arrays(host: HostBatch) -> dict[str, NDArray[Any]]:
    """Every array that becomes a tensor, except the pixels."""
    extra = {f"extra.{name}": a for name, a in host.extra.items() if isinstance(a, np.ndarray)}
    arrays = {name: getattr(host, name) for name in _SMALL_FIELDS + _OPTIONAL_FIELDS}
    return {name: array for name, array in arrays.items() if array is not None} | extra


def _make_batch(host: HostBatch, image: paddle.Tensor, tensors: Tensors, epoch: int) -> Batch:
    small = (tensors[name] for name in _SMALL_FIELDS)
    im_shape, scale_factor, boxes, labels, valid, crowd, weights = small
    extra = {name: tensors.get(f"extra.{name}", value) for name, value in host.extra.items()}
    has_regions = host.ignored_boxes is not None
    ignored = Ignored(*(tensors[name] for name in _IGNORED_FIELDS)) if has_regions else None
    image_labels = tensors.get("image_labels")
    return Batch(
        Images(image, im_shape, scale_factor),
        Targets(boxes, labels, valid, crowd, weights, host.counts, extra, ignored, image_labels),
        epoch,
        host.image_ids,
        host.paths,
        host.skipped,
        host.normalization,
        padded_sizes=host.padded_sizes,
        metadata=host.metadata,
    )


def _prefetch(batches: Iterator[HostBatch]) -> Iterator[tuple[HostBatch, Tensors]]:
    """Yield each batch once the next one's copy has begun. An error follows all earlier batches."""
    start_upload = choose_uploader()
    queued: deque[tuple[HostBatch, Upload]] = deque()

    def oldest() -> tuple[HostBatch, Tensors]:
        host, (tensors, wait) = queued[0]
        wait()
        queued.popleft()
        return host, tensors

    try:
        try:
            for host in batches:
                queued.append((host, start_upload(_device_arrays(host))))
                if len(queued) > 1:
                    yield oldest()
        except Exception:
            while queued:
                yield oldest()
            raise
        while queued:
            yield oldest()
    finally:
        while queued:  # the epoch ended early, and a copy may still be writing to these tensors
            oldest()


def _device_arrays(host: HostBatch) -> Arrays:
    """Pixels are copied as uint8, which is a quarter of their normalised size."""
    scale, shift = np.array(host.normalization, np.float32).reshape(2, 3, 1, 1)
    arrays = _small_arrays(host) | {"pixels": host.pixels, "scale": scale, "shift": shift}
    _, height, width, _ = host.pixels.shape
    if (host.extents < (height, width)).any():
        rows, columns = host.extents.T.reshape(2, -1, 1, 1, 1)
        arrays["rows"] = (np.arange(height)[:, None] < rows).astype(np.float32)
        arrays["columns"] = (np.arange(width) < columns).astype(np.float32)
    return arrays


def _normalize_on_device(tensors: Tensors) -> paddle.Tensor:
    """Compute the same values as `HostBatch.image`."""
    with paddle.amp.auto_cast(enable=False):
        image = tensors["pixels"].astype("float32").transpose([0, 3, 1, 2]).contiguous()
        image = image * tensors["scale"] + tensors["shift"]
        return image * tensors["rows"] * tensors["columns"] if "rows" in tensors else image
