"""What downloads and mirrors share: proxies, and the reasons for a failure."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def launcher_proxies() -> Iterator[None]:
    """Restore for a while the proxy variables that Paddle's launcher has renamed in its ranks."""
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


def causes(error: BaseException) -> list[BaseException]:
    """An exception and those that led to it, the original one last."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain
