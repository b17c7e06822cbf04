"""Helpers for network clients: proxy variables, and the causes of an exception."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ppdet_lite.process import preserve_environ


@contextmanager
def restore_launcher_proxies() -> Iterator[None]:
    """Temporarily restore the proxy variables, which Paddle's launcher renames in each rank."""
    names = ("http_proxy", "https_proxy")
    with preserve_environ(*names):
        for name in names:
            if original := os.environ.get(f"{name}_original"):
                os.environ.setdefault(name, original)
        yield


def exception_chain(error: BaseException) -> list[BaseException]:
    """The exception and its causes, with the root cause last."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain
