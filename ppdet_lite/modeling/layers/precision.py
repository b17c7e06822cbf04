"""Keeping coordinates and losses out of half precision."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle


def full_precision() -> AbstractContextManager[Any]:
    """Turn autocast off. The caller must still cast its inputs to float32."""
    return paddle.amp.auto_cast(enable=False) if paddle.in_dynamic_mode() else nullcontext()
