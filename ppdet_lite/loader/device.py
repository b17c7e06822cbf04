"""From batches on the host to tensors on the current device."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from ppdet_lite.batches import Batch, Images, Targets
from ppdet_lite.loader.source import Loaded
from ppdet_lite.transforms import HostBatch

_SMALL_ARRAYS = ("im_shape", "scale_factor", "boxes", "labels", "valid", "crowd", "weights")
Tensors = dict[str, paddle.Tensor]


def on_device(batches: Iterator[Loaded], epoch: int) -> Iterator[Batch]:
    if _is_on_cpu():
        for loaded in batches:
            tensors = {
                name: paddle.to_tensor(array) for name, array in _small(loaded.batch).items()
            }
            yield _batch(loaded, _image_on_cpu(loaded.batch), tensors, epoch)
    else:
        for loaded, tensors in _uploaded_ahead(batches):
            yield _batch(loaded, _normalized(tensors), tensors, epoch)


def to_device(host: HostBatch) -> Batch:
    return next(on_device(iter([Loaded(host)]), epoch=0))


def _is_on_cpu() -> bool:
    return paddle.get_device() == "cpu"


def _image_on_cpu(host: HostBatch) -> paddle.Tensor:
    """Normalised straight into the tensor's memory: a copy would cost more than the arithmetic."""
    image = paddle.empty(host.image_shape, "float32")
    start = ctypes.cast(image.data_ptr(), ctypes.POINTER(ctypes.c_float))
    host.image(out=np.ctypeslib.as_array(start, host.image_shape))
    return image


def _small(host: HostBatch) -> dict[str, NDArray[Any]]:
    extra = {
        f"extra.{name}": one for name, one in host.extra.items() if isinstance(one, np.ndarray)
    }
    return {name: getattr(host, name) for name in _SMALL_ARRAYS} | extra


def _batch(loaded: Loaded, image: paddle.Tensor, tensors: Tensors, epoch: int) -> Batch:
    host = loaded.batch
    small = (tensors[name] for name in _SMALL_ARRAYS)
    im_shape, scale_factor, boxes, labels, valid, crowd, weights = small
    extra = {name: tensors.get(f"extra.{name}", one) for name, one in host.extra.items()}
    return Batch(
        Images(image, im_shape, scale_factor),
        Targets(boxes, labels, valid, crowd, weights, host.counts, extra),
        epoch,
        host.image_ids,
        host.paths,
        loaded.skipped,
        host.normalization,
        padded_sizes=host.padded_sizes,
    )


def _uploaded_ahead(batches: Iterator[Loaded]) -> Iterator[tuple[Loaded, Tensors]]:
    """Each batch, once the copy of the next has begun. An error still comes in its turn."""
    waiting = None
    try:
        for loaded in batches:
            due, waiting = waiting, (loaded, _upload(loaded.batch))
            if due is not None:
                yield due
    except Exception:
        if waiting is not None:
            yield waiting
        raise
    if waiting is not None:
        yield waiting


def _upload(host: HostBatch) -> Tensors:
    """Pixels cross as uint8, a quarter of their size once normalised."""
    scale, shift = np.array(host.normalization, np.float32).reshape(2, 3, 1, 1)
    arrays = _small(host) | {"pixels": host.pixels, "scale": scale, "shift": shift}
    _, height, width, _ = host.pixels.shape
    if (host.extents < (height, width)).any():
        rows, columns = host.extents.T.reshape(2, -1, 1, 1, 1)
        arrays["rows"] = (np.arange(height)[:, None] < rows).astype(np.float32)
        arrays["columns"] = (np.arange(width) < columns).astype(np.float32)
    return {name: _start_copy(array) for name, array in arrays.items()}


def _start_copy(array: NDArray[Any]) -> paddle.Tensor:
    """A copy from pinned memory is queued; one from ordinary memory waits for the GPU."""
    if not paddle.get_device().startswith("gpu"):
        return paddle.to_tensor(array)
    return paddle.to_tensor(array, place=paddle.CUDAPinnedPlace()).cuda(blocking=False)


def _normalized(tensors: Tensors) -> paddle.Tensor:
    """What `HostBatch.image` computes, on the device."""
    with paddle.amp.auto_cast(enable=False):
        image = tensors["pixels"].astype("float32").transpose([0, 3, 1, 2]).contiguous()
        image = image * tensors["scale"] + tensors["shift"]
        return image * tensors["rows"] * tensors["columns"] if "rows" in tensors else image
