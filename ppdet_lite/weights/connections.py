"""Helpers for network clients: proxy variables, and the causes of an exception."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def restore_launcher_proxies() -> Iterator[None]:
    """Temporarily restore the proxy variables, which Paddle's launcher renames in each rank."""
    renamed = {
        name: os.environ[f"{name}_original"]
        for name in ("http_proxy", "https_proxy")
        if f"{name}_original" in os.environ and name not in os.environ
    }
    os.environ.update(renamed)
    try:
        yield
    finally:
        for name in renamed:
            os.environ.pop(name, None)


def exception_chain(error: BaseException) -> list[BaseException]:
    """The exception and its causes, with the root cause last."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain
