"""Choose the weights to use for a config. All commands and API calls use these rules."""

from __future__ import annotations

from pathlib import Path

from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore
from ppdet_lite.config import Config
from ppdet_lite.config.settings import Settings
from ppdet_lite.errors import WeightsError
from ppdet_lite.files import expand_home
from ppdet_lite.weights import is_url, locate_weights
from ppdet_lite.weights.pdparams import WEIGHTS_SUFFIX


def weights_override(config: Config) -> str | None:
    """The `weights` set by `-o` or an argument. None if they come from a config file."""
    source = config.get("weights")
    return str(source) if source and config.is_overridden("weights") else None


def choose_weights(config: Config) -> str | Path:
    """The first of: `-o weights=`, the config's local file, the config's run, the config's URL."""
    if named := weights_override(config):
        return resolve_weights(named)
    settings = Settings.parse(config)
    configured, folder = settings.model.weights, settings.run.folder
    if configured and not is_url(configured) and (file := _find_file(configured, folder, config)):
        return file
    if trained := weights_of_run(folder):
        return trained
    if not configured:
        raise WeightsError(f"There are no weights in {folder}. Pass -o weights=FILE.")
    return configured


def resolve_weights(source: str | Path) -> str | Path:
    """Resolve a run's folder to that run's weights. Any other source is returned as it is."""
    return (not is_url(source) and weights_of_run(expand_home(source))) or source


def weights_of_run(folder: Path) -> Path | None:
    """The best model, or the latest weights if the run has continued without validation."""
    store = CheckpointStore(folder)
    names, headers = store.weights_names(), store.headers()
    last_scored = max((header.step for header in headers.values() if header.scores), default=-1)
    is_best_stale = any(
        header.step > last_scored and (header.validates is False or name == FINAL)
        for name, header in headers.items()
    )
    latest = sorted(headers, key=lambda name: (headers[name].step, name == FINAL), reverse=True)
    choices = (*([] if is_best_stale else [BEST]), *latest, FINAL)
    return next((folder / f"{name}{WEIGHTS_SUFFIX}" for name in choices if name in names), None)


def _find_file(configured: str, folder: Path, config: Config) -> Path | None:
    """Find a config's `weights`, also by name in the run's folder. None: use `weights_of_run`."""
    name = Path(configured).name.removesuffix(WEIGHTS_SUFFIX)
    try:
        file = locate_weights(configured)
    except WeightsError as error:
        file = folder / f"{name}{WEIGHTS_SUFFIX}"
        if not (
            name in CheckpointStore(folder).weights_names()
            or (name in (BEST, FINAL) and weights_of_run(folder))
        ):
            raise WeightsError(f"{config.origin('weights')}: {error}") from None
    is_best_of_run = file.resolve() == (folder / f"{BEST}{WEIGHTS_SUFFIX}").resolve()
    return file if file.is_file() and not is_best_of_run else None
