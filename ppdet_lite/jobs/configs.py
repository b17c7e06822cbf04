"""Helpers for all jobs: read the config stored in weights or in a run, and check its data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdet_lite.advice import FOR_COMMANDS, advice
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.weights_choice import resolve_weights
from ppdet_lite.config import CONFIG_FILE, Config, load_config
from ppdet_lite.config.values import Origin
from ppdet_lite.datasets.catalog import shared_catalogs
from ppdet_lite.datasets.paths import absolute_path
from ppdet_lite.errors import ConfigError, DataError, UserError
from ppdet_lite.logs import package_log
from ppdet_lite.weights import locate_weights


@contextmanager
def job() -> Iterator[None]:
    """Decorate a job: set up logging and error wording, and scan each data folder only once."""
    with advice(FOR_COMMANDS), package_log(), shared_catalogs():
        yield


def config_in_weights(source: str | Path, remedy: str) -> Config:
    """The config stored in our weights. Its `filename` is their run's name, or their file's."""
    source = resolve_weights(source)
    weights = read_weights(source)
    if weights.config is None:
        raise ConfigError(f"{weights.source} contains no config. {remedy}")
    file = locate_weights(source).resolve()
    name = file.parent.name if (file.parent / CONFIG_FILE).is_file() else file.stem
    return weights.config.with_value("filename", name or "model", Origin(str(file), line=1))


def weights_file_of(config: Config) -> Path | None:
    """The weights file that this config was read from, or None."""
    origin = config.origin_at("architecture")
    return Path(origin.source) if origin and origin.is_from_weights else None


def check_data_flags(data: str | None, data_format: str | None) -> None:
    if data == "":
        raise UserError("--data is empty. Name the folder of images and labels.")
    if data is None and data_format:
        raise UserError("--data_format has no effect on its own. Add --data PATH.")


def require_data(config: Config, section: str) -> None:
    """Refuse a data folder that was read from weights and does not exist here."""
    origin = config.origin_at(f"{section}.dataset_dir")
    folder = str(config.value_at(f"{section}.dataset_dir"))
    if origin and origin.is_from_weights and not absolute_path(folder).exists():
        raise DataError(
            f"{origin.source} was trained on the data in {folder}, which cannot be found from "
            "here. Name its folder with --data PATH."
        )


def config_of_run(folder: Path) -> Config | None:
    """The config of the run in `folder`, or None if that run has saved no weights."""
    file = folder / CONFIG_FILE
    return load_config(file) if file.is_file() and any(folder.glob("*.pdparams")) else None
