"""Batches as bytes for a network: safetensors, with JSON for what is not an array. No pickle."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Column
from ppdet_lite.transforms import HostBatch
from ppdet_lite.transforms.host_batch import Normalization

Arrays = dict[str, NDArray[Any]]

_TREE = "tree"


def encode(batch: HostBatch) -> bytes:
    """Without the paths, which are of no use on another machine."""
    arrays: Arrays = {}
    fields = vars(batch) | {"paths": (), "skipped": ("",) * len(batch.skipped)}
    tree = json.dumps(flatten(fields, arrays)).encode()
    return safetensors.numpy.save(arrays | {_TREE: np.frombuffer(tree, np.uint8)})


def decode(data: bytes, paths: tuple[Path, ...]) -> HostBatch:
    """The batch of the images in `paths`. Malformed data raises an exception of any kind."""
    arrays = safetensors.numpy.load(data)
    fields = _rebuild(json.loads(arrays[_TREE].tobytes()), arrays)
    normalization = Normalization(*fields["normalization"])
    batch = HostBatch(**fields | {"paths": paths, "normalization": normalization})
    if not _is_consistent(batch):
        raise ValueError("its arrays do not fit together")
    return batch


def _is_consistent(batch: HostBatch) -> bool:
    """Whether the arrays have the types and shapes that a pipeline gives them."""
    images = len(batch.paths)
    objects = (images, max(*batch.counts, 1))
    expected = [
        (batch.extents, np.int64, (images, 2)),
        (np.array(batch.padded_sizes), np.int64, (images, 2)),
        (batch.im_shape, np.float32, (images, 2)),
        (batch.scale_factor, np.float32, (images, 2)),
        (np.array(batch.normalization), np.float64, (2, 3)),
        (batch.boxes, np.float32, (*objects, 4)),
        (batch.labels, np.int64, objects),
        (batch.valid, np.bool_, objects),
        (batch.crowd, np.bool_, objects),
        (batch.weights, np.float32, objects),
    ]
    for_each_image: list[Any] = [batch.pixels, batch.metadata, *batch.extra.values()]
    optional = [batch.image_labels, batch.ignored_boxes, batch.ignored_classes]
    return (
        all((array.dtype, array.shape) == (dtype, shape) for array, dtype, shape in expected)
        and all(len(one) == images for one in for_each_image)
        and all(one is None or one.shape[0] == images for one in optional)
        and batch.pixels.dtype in (np.uint8, np.float32)
        and batch.pixels.shape[3:] == (3,)
        and batch.counts == tuple(batch.valid.sum(axis=1))
    )


def flatten(value: Any, arrays: Arrays) -> Any:
    """`value` as JSON's types, where a list starts with its kind. Arrays move to `arrays`."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        arrays[name := str(len(arrays))] = np.asarray(value, order="C")
        return ["array" if isinstance(value, np.ndarray) else "scalar", name]
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, bytes):
        return ["bytes", value.decode("latin-1")]
    if isinstance(value, Column):
        return ["column", type(value).__qualname__, flatten(vars(value), arrays)]
    if isinstance(value, Mapping):
        return ["dict", *(flatten(item, arrays) for item in value.items())]
    if isinstance(value, tuple | list | np.ndarray):
        kind = "tuple" if isinstance(value, tuple) else type(value).__name__
        return [kind, *(flatten(item, arrays) for item in value)]
    raise ConfigError(
        f"A batch holds a {type(value).__name__}, which a data server cannot send. Use arrays, "
        "numbers, text, lists and dicts, or leave out TrainReader.servers."
    )


def _rebuild(tree: Any, arrays: Arrays) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, *items = [_rebuild(item, arrays) for item in tree]
    match kind:
        case "array":
            return arrays[items[0]]
        case "scalar":
            return arrays[items[0]][()]
        case "bytes":
            return items[0].encode("latin-1")
        case "column":
            return {cls.__qualname__: cls for cls in _subclasses(Column)}[items[0]](**items[1])
        case "ndarray":
            return np.fromiter(items, object)
    return {"dict": dict, "tuple": tuple, "list": list}[kind](items)


def _subclasses(cls: type[Column]) -> Iterator[type[Column]]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _subclasses(subclass)
