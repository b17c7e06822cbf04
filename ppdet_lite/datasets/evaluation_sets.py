"""Build the data sets that a model is evaluated on, without its training images."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ppdet_lite.config import Blueprint, Config, Workspace
from ppdet_lite.datasets.completeness import require_all_images, require_complete
from ppdet_lite.datasets.data_folder import DataFolder
from ppdet_lite.datasets.data_folders import DataFolders
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.object_crops import ObjectCrops
from ppdet_lite.datasets.training_images import training_images_in
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.history import History
from ppdet_lite.transforms.configured import reader_steps

logger = logging.getLogger(__name__)

_CROPPING = ("TopDownAffine", "TopDownEvalAffine")
_FILE_KEYS = ("dataset_dir", "anno_path")


def evaluation_dataset(workspace: Workspace) -> Dataset:
    """EvalDataset, with its background images unless the config sets `allow_empty: false`."""
    return _build(workspace.blueprint("EvalDataset"))


def evaluation_sets(config: Config, history: History) -> dict[str, Dataset]:
    """`labelled_sets`, as EvalReader takes them: object by object, if it crops those."""
    datasets = labelled_sets(config, history)
    if not any(name in _CROPPING for name, _ in reader_steps(config.get("EvalReader"))):
        return datasets
    return {name: ObjectCrops.for_evaluation(one) for name, one in datasets.items()}


def labelled_sets(config: Config, history: History) -> dict[str, Dataset]:
    """EvalDataset under the name "", then `eval_datasets`, without the model's training images."""
    if not config.get("EvalDataset"):
        raise ConfigError("The config has no section 'EvalDataset'. Add it, or pass --data PATH.")
    workspace = Workspace(config)
    datasets = {"": evaluation_dataset(workspace)}
    for name, entry in (config.get("eval_datasets") or {}).items():
        datasets[name] = _build(workspace.blueprint(entry, config.origin("eval_datasets")))
    return without_training_images(datasets, config, history)


def without_training_images(
    datasets: Mapping[str, Dataset], config: Config, history: History
) -> dict[str, Dataset]:
    """A data set keeps them only if the config explicitly selects the training data."""
    return {
        name: dataset if _selects_training_data(config, name) else _unseen_part(dataset, history)
        for name, dataset in datasets.items()
    }


def split_of(config: Config, name: str) -> str:
    """The name of an evaluation set in reports: its split, or else its config section."""
    split = _section(config, name).get("split") or name or "EvalDataset"
    return " + ".join(split) if isinstance(split, tuple) else split


def _build(blueprint: Blueprint[Any]) -> Dataset:
    if not issubclass(blueprint.cls, Dataset):
        raise ConfigError(f"{blueprint.cls.__name__} is not a data set.", where=blueprint.origin)
    has_splits = issubclass(blueprint.cls, DataFolder | DataFolders)
    defaults: dict[str, Any] = {"split": "val"} if has_splits else {}
    if "allow_empty" in inspect.signature(blueprint.cls).parameters:
        defaults["allow_empty"] = True
    dataset: Dataset = replace(blueprint, arguments=defaults | dict(blueprint.arguments))()
    require_all_images(dataset)
    require_complete(dataset)
    return dataset


def _section(config: Config, name: str) -> Config:
    section = config["eval_datasets"][name] if name else config["EvalDataset"]
    return section if isinstance(section, Config) else Config()


def _selects_training_data(config: Config, name: str) -> bool:
    section = _section(config, name)
    if (origin := section.origin_at("split")) and section["split"] in ("train", "all"):
        return origin.source != "--data"  # --data itself picks "all" for a folder without splits
    train = config.get("TrainDataset") or {}
    return "anno_path" in train and all(section.get(key) == train.get(key) for key in _FILE_KEYS)


def _unseen_part(dataset: Dataset, history: History) -> Dataset:
    seen = training_images_in(dataset, history)
    if seen.all():
        raise DataError(
            f"{dataset.source}: the model is trained on all the images to be scored, so the score "
            "would mislead. Those of its earlier runs and its teacher count too. Evaluate on "
            "others. To score training images, name them: pass --data PATH with --split all, or "
            "give EvalDataset the same files as TrainDataset."
        )
    if not seen.any():
        return dataset
    message = "Of the %d images of %s, %d are training images and are not scored."
    logger.info(message, len(dataset), dataset.source, seen.sum())
    return dataset.subset(~seen)
