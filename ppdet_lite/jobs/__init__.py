"""The jobs behind the commands and the Python API, and the set-up and checks that they share.

A job does not parse flags, print or exit. It imports Paddle only when it needs it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ppdet_lite.advice import FOR_COMMANDS, advice
from ppdet_lite.config import Config
from ppdet_lite.datasets.catalog import shared_catalogs
from ppdet_lite.datasets.paths import absolute_path
from ppdet_lite.errors import DataError
from ppdet_lite.logs import package_log


@contextmanager
def job() -> Iterator[None]:
    """Decorate a job: set up logging and error wording, and scan each data folder only once."""
    with advice(FOR_COMMANDS), package_log(), shared_catalogs():
        yield


def require_data(config: Config, section: str) -> None:
    """Refuse a data folder that was read from weights and does not exist here."""
    origin = config.origin_at(f"{section}.dataset_dir")
    stored = config.value_at(f"{section}.dataset_dir")
    for folder in stored if isinstance(stored, tuple) else [str(stored)]:
        if origin and origin.is_from_weights and not absolute_path(folder).exists():
            raise DataError(
                f"{origin.source} was trained on the data in {folder}, which cannot be found from "
                "here. Name its folder with --data PATH."
            )
