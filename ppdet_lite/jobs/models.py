"""Find the model that a config, weights or an export names. Load its weights, and export it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.weights_choice import resolve_weights
from ppdet_lite.config import CONFIG_FILE, Config, bundled_configs, load_config
from ppdet_lite.config.values import Origin
from ppdet_lite.errors import ConfigError
from ppdet_lite.files import expand_home
from ppdet_lite.jobs import job
from ppdet_lite.runtime.export_folder import find_export, onnx_file
from ppdet_lite.runtime.manifest import Manifest
from ppdet_lite.weights import is_url, locate_weights

if TYPE_CHECKING:
    from ppdet_lite.engine import Trainer


@job()
def export(
    config: Config, output_dir: str | Path, *, overwrite: bool = False, **options: Any
) -> Path:
    """Export the model, and return its folder. `options` are fields of `ExportOptions`."""
    return load_trainer(config, "test").export(output_dir, overwrite=overwrite, **options)


def find_model(source: str | os.PathLike[str]) -> tuple[Config, Path | None]:
    """Tell a config, weights and an export apart. An export's config is empty."""
    name = os.fspath(source)
    if name not in bundled_configs() and (exported := find_export(expand_home(name))):
        if onnx_file(exported):  # so that another tool's file is refused at once
            Manifest.read(exported)
        return Config(), exported
    if _is_config_name(name):
        return load_config(name), None
    return config_of_weights(name if is_url(name) else expand_home(name).absolute()), None


def _is_config_name(name: str) -> bool:
    """A bare word that names no file counts as a config, so that a typo gets a suggestion."""
    if name in bundled_configs() or name.lower().endswith((".yml", ".yaml")):
        return True
    is_bare_word = Path(name).name == name and not name.endswith(".pdparams")
    return is_bare_word and not (Path(name).exists() or Path(f"{name}.pdparams").exists())


def config_of_weights(weights: str | Path) -> Config:
    """The config that these weights store, set to load them."""
    config = config_in_weights(weights, "Name one: load(CONFIG, weights=FILE).")
    return config.override({"weights": weights}, "the argument")


def config_in_weights(source: str | Path, remedy: str) -> Config:
    """The config stored in our weights. Its `filename` is their run's name, or their file's."""
    source = resolve_weights(source)
    weights = read_weights(source)
    if weights.config is None:
        raise ConfigError(f"{weights.source} contains no config. {remedy}")
    file = locate_weights(source).resolve()
    name = file.parent.name if (file.parent / CONFIG_FILE).is_file() else file.stem
    config = weights.config.without_at("TrainReader.servers")  # they would be sent our token
    return config.with_value("filename", name or "model", Origin(str(file), line=1))


def load_trainer(config: Config, mode: Literal["eval", "test"]) -> Trainer:
    from ppdet_lite.engine import Trainer

    if config.get("architecture") == "Encoder":
        raise ConfigError(
            "This model is a backbone alone, and predicts nothing. Pass its weights to a "
            "classifier or a detector, as pretrain_weights."
        )
    trainer = Trainer(config, mode)
    trainer.load_weights(trainer.settings.model.weights)
    return trainer
