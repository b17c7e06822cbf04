"""A config's model with its weights, or an exported one, ready to predict or to export."""

from __future__ import annotations

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ppdet_lite.config import Config
from ppdet_lite.config.origins import is_overridden, value_at
from ppdet_lite.config.settings import EvalSettings, Settings, keys_of
from ppdet_lite.config.values import leaves
from ppdet_lite.datasets.renaming import renamed
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.jobs.configs import job
from ppdet_lite.runtime import BackendOptions, Predictor, Slicing
from ppdet_lite.runtime.backends import NoGpuError

if TYPE_CHECKING:
    from ppdet_lite.engine import Trainer

logger = logging.getLogger(__name__)

_KEYS_FOR_EXPORTS = keys_of(EvalSettings) - {"eval_loss"} | {
    *("use_gpu", "compute_threads", "worker_num", "class_names", "pixel_scale"),
    *("EvalReader.batch_size", "TestReader.batch_size"),
    *("EvalDataset", "TrainDataset", "TestDataset"),
    *("weights", "save_dir", "filename"),  # which say where the config and its run are
}


@job()
def predictor(
    config: Config,
    *,
    model_dir: str | Path | None = None,
    slicing: Slicing | None = None,
    reader: str = "TestReader",
) -> Predictor:
    """The export in `model_dir`, or else the config's model. `reader` gives the batch size."""
    if model_dir is None:
        return loaded_trainer(config, "test").predictor(slicing, reader)
    device = check_keys_without_model(config, "an exported model").device
    open_on = partial(
        Predictor.from_export,
        model_dir,
        batch_size=value_at(config, f"{reader}.batch_size") or 1,
        slicing=slicing,
        pixel_scale=config["pixel_scale"] if is_overridden(config, "pixel_scale") else None,
    )
    try:
        exported = open_on(
            BackendOptions("gpu" if device.use_gpu else "cpu", device.compute_threads)
        )
    except NoGpuError:
        if is_overridden(config, "use_gpu"):
            raise
        logger.warning("use_gpu is true, but there is no GPU to use. Going on on the CPU.")
        exported = open_on(BackendOptions("cpu", device.compute_threads))
    if config.get("class_names") and is_overridden(config, "class_names"):
        exported.classes = renamed(
            exported.classes, config["class_names"], config.origin("class_names")
        )
    return exported


@job()
def export(
    config: Config,
    output_dir: str | Path,
    *,
    format: Literal["paddle", "onnx"] = "paddle",
    overwrite: bool = False,
) -> Path:
    """Write the model for deployment, and return its folder."""
    return loaded_trainer(config, "test").export(output_dir, format=format, overwrite=overwrite)


def loaded_trainer(config: Config, mode: Literal["eval", "test"]) -> Trainer:
    from ppdet_lite.engine import Trainer

    trainer = Trainer(config, mode)
    trainer.load_weights(trainer.settings.model.weights)
    return trainer


def check_keys_without_model(config: Config, subject: str) -> Settings:
    """Refuse the overrides that only a model built from the config would read."""
    for key, _, origin in leaves(config):
        if origin.is_override and not {key, key.partition(".")[0]} & _KEYS_FOR_EXPORTS:
            remedy = did_you_mean(key, _KEYS_FOR_EXPORTS) or " Export the weights again with it."
            raise ConfigError(f"'{key}' has no effect on {subject}.{remedy}", where=origin)
    return Settings.parse(config)
