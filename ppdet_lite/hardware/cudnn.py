"""cuDNN's search for the fastest convolutions, which pays only if the image size is fixed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import paddle

from ppdet_lite.transforms import Pipeline, geometric, layout, photometric
from ppdet_lite.transforms.base import name_of
from ppdet_lite.transforms.resizing import BatchRandomResize, RandomResize, Resize, as_size

_KEEP_SIZES_EQUAL = (
    *(geometric.RandomFlip, geometric.Pad, layout.PadBatch, layout.NoOp),
    *(photometric.RandomDistort, photometric.AugmentHSV, photometric.NormalizeImage),
)
_SEARCH, _DETERMINISTIC = "FLAGS_cudnn_exhaustive_search", "FLAGS_cudnn_deterministic"


def has_fixed_size(pipeline: Pipeline, epochs: int) -> bool:
    """Whether the last transform that can change an image's size always gives the same."""
    transforms = reversed([*pipeline.sample_transforms, *pipeline.batch_transforms])
    last = next((one for one in transforms if not isinstance(one, _KEEP_SIZES_EQUAL)), None)
    if not isinstance(last, Resize | RandomResize | BatchRandomResize) or last.keep_ratio:
        return False
    if pipeline.active and not all(pipeline.active(name_of(last), n) for n in range(epochs)):
        return False
    is_list = getattr(last, "random_size", False) or getattr(last, "random_range", False)
    sizes: Any = last.target_size
    return not is_list or len(set(map(as_size, sizes))) == 1


@contextmanager
def algorithm_search() -> Iterator[None]:
    """Turn the search on, unless the user has decided. Paddle refuses it with determinism."""
    try:
        is_decided = any(paddle.get_flags([_SEARCH, _DETERMINISTIC]).values())
    except ValueError:  # a build without cuDNN
        is_decided = True
    if is_decided or _SEARCH in os.environ:
        yield
        return
    paddle.set_flags({_SEARCH: True})
    try:
        yield
    finally:
        paddle.set_flags({_SEARCH: False})
