"""Read weights by path or URL."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ppdet_lite.config import Config
from ppdet_lite.weights import Weights, read_weights


def describe_weights(source: str | Path, config: Config | None = None) -> Weights:
    """As `read_weights`, but without the arrays."""
    return replace(read_weights(source, config), arrays={})
