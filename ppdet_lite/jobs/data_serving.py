"""Prepare to make a config's training batches for runs on other machines."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ppdet_lite.autoconfig import fitting
from ppdet_lite.config import Config
from ppdet_lite.datasets.completeness import require_columns
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.jobs import job, require_data
from ppdet_lite.machine import usable_cores
from ppdet_lite.transforms.configured import TRANSFORM_LISTS
from ppdet_lite.transforms.photometric import NormalizeImage
from ppdet_lite.transforms.rotating import RandomRotatedCrop

if TYPE_CHECKING:
    from ppdet_lite.loader.supplier import Supplier


@job()
def load_supplier(
    config: Config, data: DataSources | None = None, *, fake_data: bool = False
) -> Supplier:
    """The data set and the reader are those that `train` would build. No weights are read."""
    from ppdet_lite.engine import Trainer
    from ppdet_lite.loader.supplier import Supplier

    stated = config.get("worker_num") if config.is_overridden("worker_num") else None
    config = config.without("gpu_id").override({"use_gpu": False})
    if data is None:
        require_data(config, "TrainDataset")
    else:
        config = fitting.for_training(config, data)
    trainer = Trainer(config, "train")
    dataset = require_columns(trainer.dataset, trainer.model.task.columns)
    reader = trainer.workspace.create("TrainReader")
    workers = max(usable_cores() if stated is None else stated, 1)
    return Supplier(reader, dataset, workers, _adaptable(config), fake_data)


def _adaptable(config: Config) -> list[type]:
    """A run's device decides its crop size, and its weights the normalisation, unless stated."""
    if any(config.is_set_by_user(f"TrainReader.{key}") for key in TRANSFORM_LISTS):
        return []
    return [NormalizeImage] + [RandomRotatedCrop] * (not config.is_set_by_user("crop_size"))
