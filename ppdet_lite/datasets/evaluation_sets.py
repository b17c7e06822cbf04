"""The images that a model is scored on. Every kind of evaluation gets them here."""

from __future__ import annotations

import logging

from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.origins import origin_at
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.evaluation import evaluation_datasets
from ppdet_lite.datasets.training_images import training_images_in
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.history import History

logger = logging.getLogger(__name__)

_FILE_KEYS = ("dataset_dir", "anno_path")


def evaluation_sets(config: Config, history: History) -> dict[str, Dataset]:
    """EvalDataset under the name "", then `eval_datasets`, without the model's training images.

    Those stay only in a data set that is stated to be the training data.
    """
    if not config.get("EvalDataset"):
        raise ConfigError("The config has no section 'EvalDataset'. Add it, or pass --data PATH.")
    datasets = evaluation_datasets(Workspace(config))
    for name, dataset in datasets.items():
        if not _names_training_data(_section(config, name), config):
            datasets[name] = _without_training_images(dataset, history)
    return datasets


def split_of(config: Config, name: str) -> str:
    """What a report calls one of the evaluation sets: its split, or else its section."""
    return _section(config, name).get("split") or name or "EvalDataset"


def _section(config: Config, name: str) -> Config:
    section = config["eval_datasets"][name] if name else config["EvalDataset"]
    return section if isinstance(section, Config) else Config()


def _names_training_data(section: Config, config: Config) -> bool:
    if (origin := origin_at(section, "split")) and section["split"] in ("train", "all"):
        return origin.source != "--data"  # which chooses "all" for a folder with no splits
    train = config.get("TrainDataset") or {}
    return "anno_path" in train and all(section.get(key) == train.get(key) for key in _FILE_KEYS)


def _without_training_images(dataset: Dataset, history: History) -> Dataset:
    known = training_images_in(dataset, history)
    if known.all():
        raise DataError(
            f"{dataset.source}: the model is trained on all the images to be scored, so the score "
            "would mislead. Evaluate on others. To score training images, name them: pass --data "
            "PATH with --split all, or give EvalDataset the same files as TrainDataset."
        )
    if not known.any():
        return dataset
    logger.info(
        "Of the %d images of %s, %d are training images and are not scored.",
        *(len(dataset), dataset.source, known.sum()),
    )
    return dataset.subset(~known)
