"""Completing a config from weights, a folder of data and earlier runs, for commands and the API."""

from __future__ import annotations

from pathlib import Path

from ppdet_lite.checkpoint import is_url, locate_weights, read_weights
from ppdet_lite.config import Config, load_config
from ppdet_lite.config.settings import Settings
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.fitting import with_data
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.paths import joined
from ppdet_lite.errors import ConfigError, DataError, UserError


def config_in_weights(source: str | Path, remedy: str) -> Config:
    """The config that travels in our weights, named after their run or else their file."""
    weights = read_weights(source)
    if weights.config is None:
        raise ConfigError(f"{weights.source} carries no config. {remedy}")
    file = locate_weights(source).resolve()
    run_name = file.parent.name if (file.parent / "config.yml").is_file() else file.stem
    return weights.config.override({"filename": run_name or "model"})


def with_training_data(
    config: Config, data: str | Path, format: Format | None, resume: str | Path | None
) -> Config:
    earlier = _resumed_config(resume, config) if resume else None
    return with_data(config, data, mode="train", format=format, earlier=earlier)


def with_evaluation_data(
    config: Config,
    data: str | Path,
    format: Format | None,
    split: Split | None,
    *,
    uses_weights: bool = True,
) -> Config:
    _refuse_results_in(Path(data), config)
    config = _with_own_weights(config)
    earlier = _weights_config(config) if uses_weights else _run_config(_run_folder(config))
    return with_data(config, data, mode="eval", split=split, format=format, earlier=earlier)


def require_data_of_weights(config: Config, remedy: str) -> None:
    """Weights remember where their data was, and either may have moved since."""
    section = config.get("EvalDataset") or Config()
    if folder := section.get("dataset_dir"):
        origin, path = section.origin("dataset_dir"), joined(str(folder))
        if origin.source.endswith(".pdparams") and not path.exists():
            raise DataError(
                f"{origin.source} was trained on the data in {path.absolute()}, which does not "
                f"exist. {remedy}"
            )


def has_splits(config: Config) -> bool:
    """A run's own config already points at its data, so another split of that can be named."""
    return (config.get("EvalDataset") or {}).get("name") == "DataFolder"


def _refuse_results_in(data: Path, config: Config) -> None:
    if not config.get("output_eval") and Path.cwd().is_relative_to(data.expanduser().resolve()):
        raise UserError(
            "bbox.json would go to this folder, which is the data's. Pass --output_eval ELSEWHERE."
        )


def _run_folder(config: Config) -> Path:
    return Settings.parse(config).run.folder


def _run_config(folder: Path) -> Config | None:
    """Only of a run that got as far as saving something."""
    file = folder / "config.yml"
    return load_config(file) if file.is_file() and any(folder.glob("*.pdparams")) else None


def _resumed_config(checkpoint: str | Path, config: Config) -> Config | None:
    path = _run_folder(config) if checkpoint == "auto" else Path(checkpoint).expanduser()
    return _run_config(path if path.is_dir() or checkpoint == "auto" else path.parent)


def _with_own_weights(config: Config) -> Config:
    """After `train -c NAME --data`, NAME's weights are that run's, not the published ones."""
    is_chosen = "weights" in config and config.origin("weights").is_override
    run = None if is_chosen else _run_config(_run_folder(config))
    is_fitted = run and (run.get("TrainDataset") or {}).get("name") == "DataFolder"
    return config.without("weights") if is_fitted else config


def _weights_config(config: Config) -> Config | None:
    source = config.get("weights")
    if source and config.origin("weights").is_override and not is_url(str(source)):
        return read_weights(str(source)).config
    return None if source else _run_config(_run_folder(config))
