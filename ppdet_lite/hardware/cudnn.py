"""cuDNN's search for the fastest convolutions, which pays only if the image size is fixed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import paddle

_SEARCH, _DETERMINISTIC = "FLAGS_cudnn_exhaustive_search", "FLAGS_cudnn_deterministic"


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
