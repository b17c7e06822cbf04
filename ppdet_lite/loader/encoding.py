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
_FOR_EACH_OBJECT = ("boxes", "labels", "valid", "crowd", "weights")
_FOR_EACH_IMAGE = ("extents", "padded_sizes", "im_shape", "scale_factor", "counts", "metadata")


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
    rows = [batch.pixels, *(fields[name] for name in _FOR_EACH_IMAGE), *batch.extra.values()]
    if (
        batch.pixels.shape[3:] != (3,)
        or batch.boxes.shape[2:] != (4,)
        or {len(one) for one in rows} != {len(paths)}
        or {fields[name].shape[:2] for name in _FOR_EACH_OBJECT}
        != {(len(paths), max(*batch.counts, 1))}
    ):
        raise ValueError("its arrays do not fit together")
    return batch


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
