"""What the jobs share: the configs that weights and runs carry, and the data that they name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdet_lite.advice import FOR_COMMANDS, advice
from ppdet_lite.checkpoint.choice import weights_at
from ppdet_lite.config import Config, load_config
from ppdet_lite.config.origins import is_from_weights, origin_at, value_at, with_value
from ppdet_lite.config.values import Origin
from ppdet_lite.datasets.catalog import shared_catalogs
from ppdet_lite.datasets.paths import joined
from ppdet_lite.errors import ConfigError, DataError, UserError
from ppdet_lite.logs import package_log
from ppdet_lite.weights import locate_weights, read_weights

RUN_CONFIG = "config.yml"


@contextmanager
def job() -> Iterator[None]:
    """What holds for the length of every job. Use it as a decorator."""
    with advice(FOR_COMMANDS), package_log(), shared_catalogs():
        yield


def config_in_weights(source: str | Path, remedy: str) -> Config:
    """The config that travels in our weights, named after their run or else their file."""
    source = weights_at(source)
    weights = read_weights(source)
    if weights.config is None:
        raise ConfigError(f"{weights.source} carries no config. {remedy}")
    file = locate_weights(source).resolve()
    name = file.parent.name if (file.parent / RUN_CONFIG).is_file() else file.stem
    return with_value(weights.config, "filename", name or "model", Origin(str(file), line=1))


def weights_file_of(config: Config) -> Path | None:
    """The weights that a config was read from, if it was."""
    origin = origin_at(config, "architecture")
    return Path(origin.source) if origin and is_from_weights(origin) else None


def check_data_flags(data: str | None, data_format: str | None) -> None:
    if data == "":
        raise UserError("--data is empty. Name the folder of images and labels.")
    if data is None and data_format:
        raise UserError("--data_format has no effect on its own. Add --data PATH.")


def require_data(config: Config, section: str) -> None:
    """Weights remember where their data was, and either may have moved since."""
    origin = origin_at(config, f"{section}.dataset_dir")
    folder = str(value_at(config, f"{section}.dataset_dir"))
    if origin and is_from_weights(origin) and not joined(folder).exists():
        raise DataError(
            f"{origin.source} was trained on the data in {folder}, which is not to be found from "
            "here. Name its folder with --data PATH."
        )


def config_of_run(folder: Path) -> Config | None:
    """None unless the run got as far as saving something."""
    file = folder / RUN_CONFIG
    return load_config(file) if file.is_file() and any(folder.glob("*.pdparams")) else None
