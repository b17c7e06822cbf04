"""Which weights a config stands for. Every command and call asks here."""

from __future__ import annotations

from pathlib import Path

from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore
from ppdet_lite.config import Config
from ppdet_lite.config.settings import Settings
from ppdet_lite.errors import WeightsError
from ppdet_lite.weights.download import is_url
from ppdet_lite.weights.files import locate_weights
from ppdet_lite.weights.header import WEIGHTS
from ppdet_lite.weights.hub import names_model


def named_weights(config: Config) -> str | None:
    """The weights that `-o` or an argument names, as against those of a config file."""
    source = config.get("weights")
    return str(source) if source and config.origin("weights").is_override else None


def is_remote(source: str | Path) -> bool:
    return is_url(source) or names_model(source)


def choose_weights(config: Config) -> str | Path:
    """In this order: `-o weights=`, a file that the config names, the config's run, its URL."""
    if named := named_weights(config):
        return weights_at(named)
    settings = Settings.parse(config)
    stated, folder = settings.model.weights, settings.run.folder
    if stated and not is_remote(stated) and (file := _stated_file(stated, folder, config)):
        return file
    if own := weights_of_run(folder):
        return own
    if not stated:
        raise WeightsError(f"There are no weights in {folder}. Pass -o weights=FILE.")
    return stated


def weights_at(source: str | Path) -> str | Path:
    """A run's folder stands for that run's weights."""
    return (not is_remote(source) and weights_of_run(Path(source).expanduser())) or source


def weights_of_run(folder: Path) -> Path | None:
    """The best model, unless the run has gone on without validation; else the latest weights."""
    store = CheckpointStore(folder)
    names, headers = store.weights_names(), store.headers()
    last_scored = max((header.step for header in headers.values() if header.scores), default=-1)
    is_best_stale = any(
        header.step > last_scored and (header.validates is False or name == FINAL)
        for name, header in headers.items()
    )
    latest = sorted(headers, key=lambda name: (headers[name].step, name == FINAL), reverse=True)
    choices = (*([] if is_best_stale else [BEST]), *latest, FINAL)
    return next((folder / f"{name}{WEIGHTS}" for name in choices if name in names), None)


def _stated_file(stated: str, folder: Path, config: Config) -> Path | None:
    """A config's `weights`, looked for in the run's folder too. None leaves it to the run."""
    name = Path(stated).name.removesuffix(WEIGHTS)
    try:
        file = locate_weights(stated)
    except WeightsError as error:
        file = folder / f"{name}{WEIGHTS}"
        if not (file.is_file() or (name in (BEST, FINAL) and weights_of_run(folder))):
            raise WeightsError(f"{config.origin('weights')}: {error}") from None
    is_best_of_run = file.resolve() == (folder / f"{BEST}{WEIGHTS}").resolve()
    return file if file.is_file() and not is_best_of_run else None
