"""Describe what a source's batches depend on, so that a run and a data server can be compared."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ppdet_lite import __version__
from ppdet_lite.config.registry import is_built_in
from ppdet_lite.datasets import Dataset
from ppdet_lite.loader.encoding import Arrays, encode, flatten
from ppdet_lite.loader.sampler import BatchIndex
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.transforms.albumentations import Albumentations
from ppdet_lite.transforms.base import name_of

Description = dict[str, str]

_HEADER_BYTES = 4096  # they hold the EXIF orientation, which a content hash leaves out
_MAX_DEPTH = 12
_MAX_QUOTED = 400


def describe_data(dataset: Dataset) -> Description:
    """It does not depend on where the files are."""
    return {
        "version of ppdet_lite": __version__,
        "checksum of the images": _digest(_image_bytes(dataset)),
        "checksum of the labels": _digest(_label_bytes(dataset)),
    }


def describe_transforms(source: BatchSource) -> Description:
    """The first batch also shows what arguments do not, such as another build of OpenCV."""
    pipeline, steps = source.pipeline, source.pipeline.steps
    return {
        "list of transforms": ", ".join(map(name_of, steps)),
        **{f"transform {number}": _text(step) for number, step in enumerate(steps, 1)},
        "number of batch_transforms": str(len(pipeline.batch_transforms)),
        "fuse_transforms": str(pipeline.fuse),
        "checksum of the first batch": _digest([encode(source.load(BatchIndex(0, 0)))]),
    }


def difference(ours: Description, theirs: Mapping[str, Any]) -> str | None:
    """Describe the first difference, if there is one."""
    for key, value in ours.items():
        if theirs.get(key) != value:
            there, here = (str(one)[:_MAX_QUOTED] for one in (theirs.get(key), value))
            return f"its {key} is {there!r}, and this run's is {here!r}"
    return None


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]


def _image_bytes(dataset: Dataset) -> Iterator[bytes]:
    yield dataset.content_hashes().tobytes()
    for path in dict.fromkeys(sample.path for sample in dataset if sample.image is None):
        with suppress(OSError), path.open("rb") as file:
            yield file.read(_HEADER_BYTES)


def _label_bytes(dataset: Dataset) -> Iterator[bytes]:
    column_types: dict[type, None] = {}
    for sample in map(dataset.training_sample, range(len(dataset))):
        arrays: Arrays = {}
        labels = sample.size, sample.label, sample.labelled_classes, vars(sample.objects)
        yield json.dumps(flatten((sample.image_id, *labels), arrays)).encode()
        yield from (array.tobytes() for array in arrays.values())
        column_types |= dict.fromkeys(map(type, sample.objects.extra.values()))
    for column_type in column_types:  # a skeleton says which points a flip swaps
        yield _text(getattr(column_type, "skeleton", None)).encode()


def _text(value: Any, depth: int = 0) -> str:
    """Like `repr`, but the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(float(value)).removesuffix(".0")
    if value is None or isinstance(value, bool | str):
        return str(value)
    if depth > _MAX_DEPTH:
        return "..."
    if isinstance(value, Mapping):
        items = (f"{_text(key)}={_text(item, depth + 1)}" for key, item in value.items())
        return f"({', '.join(sorted(items))})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_text(item, depth + 1) for item in value)}]"
    if isinstance(value, set | frozenset):
        return _text(sorted(_text(item, depth + 1) for item in value))
    return name_of(value) + _text(_arguments(value), depth)


def _arguments(value: Any) -> dict[str, Any]:
    """An object's public attributes and those named like an argument, and a user's own code."""
    if isinstance(value, Albumentations):
        with suppress(ValueError):
            return {"transforms": value.entries()}
    if not (callable(value) or dataclasses.is_dataclass(value)) or inspect.isclass(value):
        return {}
    if dataclasses.is_dataclass(value):
        arguments = {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value)}
    else:
        names = inspect.signature(type(value).__init__).parameters
        attributes = getattr(value, "__dict__", {}).items()
        arguments = {key: one for key, one in attributes if key[0] != "_" or key[1:] in names}
    if not is_built_in(type(value)):
        with suppress(OSError, TypeError):
            code = inspect.getsource(value if inspect.isroutine(value) else type(value))
            arguments["its code"] = _digest([code.encode()])
    return arguments
