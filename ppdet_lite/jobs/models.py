"""Load a model from a config, from weights or from an export, and export a model."""

from __future__ import annotations

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.weights_choice import resolve_weights
from ppdet_lite.config import CONFIG_FILE, Config
from ppdet_lite.config.settings import DeviceSettings, EvalSettings, Settings, keys_of
from ppdet_lite.config.values import Origin
from ppdet_lite.datasets.classes import rename_classes
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.jobs import job
from ppdet_lite.runtime import BackendOptions, Predictor, Slicing
from ppdet_lite.runtime.backends import NoGpuError
from ppdet_lite.weights import locate_weights

if TYPE_CHECKING:
    from ppdet_lite.engine import Trainer

logger = logging.getLogger(__name__)

_KEYS_FOR_EXPORTS = keys_of(EvalSettings) - {"eval_loss"} | {
    *("use_gpu", "compute_threads", "run_mode", "worker_num", "class_names", "pixel_scale"),
    *("EvalReader.batch_size", "TestReader.batch_size"),
    *("EvalDataset", "TrainDataset", "TestDataset"),
    *("weights", "save_dir", "filename"),  # these only locate the config and its run
}


@job()
def load_predictor(
    config: Config,
    *,
    model_dir: str | Path | None = None,
    backend: BackendOptions | None = None,
    slicing: Slicing | None = None,
    reader: str = "TestReader",
) -> Predictor:
    """Load the export in `model_dir`, or else the config's model. `reader` gives the batch size.

    An export runs with `backend`, by default on the config's device and threads.
    """
    if model_dir is None:
        return load_trainer(config, "test").give_up_model(slicing, reader)
    refuse_model_overrides(config, "an exported model")
    device, batch_size = Settings.parse(config).device, config.value_at(f"{reader}.batch_size")
    load = partial(
        Predictor.from_export,
        model_dir,
        batch_size=1 if batch_size is None else batch_size,
        slicing=slicing,
        pixel_scale=config["pixel_scale"] if config.is_overridden("pixel_scale") else None,
    )
    try:
        predictor = load(backend or _configured_backend(device, config))
    except NoGpuError:
        if backend or config.is_overridden("use_gpu") or device.run_mode != "paddle":
            raise
        logger.warning("use_gpu is true, but there is no GPU to use. Continuing on the CPU.")
        predictor = load(BackendOptions("cpu", device.compute_threads))
    if (names := config.get("class_names")) and config.is_overridden("class_names"):
        predictor.classes = rename_classes(predictor.classes, names, config.origin("class_names"))
    return predictor


def _configured_backend(device: DeviceSettings, config: Config) -> BackendOptions:
    """A file's `use_gpu` is meant for training, so it gives way to OpenVINO."""
    on_gpu = device.use_gpu and (device.run_mode != "openvino" or config.is_overridden("use_gpu"))
    return BackendOptions("gpu" if on_gpu else "cpu", device.compute_threads, device.run_mode)


@job()
def export(
    config: Config, output_dir: str | Path, *, overwrite: bool = False, **options: Any
) -> Path:
    """Export the model, and return its folder. `options` are fields of `ExportOptions`."""
    return load_trainer(config, "test").export(output_dir, overwrite=overwrite, **options)


def config_in_weights(source: str | Path, remedy: str) -> Config:
    """The config stored in our weights. Its `filename` is their run's name, or their file's."""
    source = resolve_weights(source)
    weights = read_weights(source)
    if weights.config is None:
        raise ConfigError(f"{weights.source} contains no config. {remedy}")
    file = locate_weights(source).resolve()
    name = file.parent.name if (file.parent / CONFIG_FILE).is_file() else file.stem
    return weights.config.with_value("filename", name or "model", Origin(str(file), line=1))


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


def refuse_model_overrides(config: Config, subject: str) -> None:
    """Refuse the overrides that only a model built from the config would read."""
    for key, _, origin in config.leaves():
        if origin.is_override and not {key, key.partition(".")[0]} & _KEYS_FOR_EXPORTS:
            remedy = did_you_mean(key, _KEYS_FOR_EXPORTS) or " Export the weights again with it."
            raise ConfigError(f"'{key}' has no effect on {subject}.{remedy}", where=origin)
