"""`--data`: a config, pointed at a folder of labelled images and fitted to it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.autoconfig.recipe import Machine, Recipe
from ppdet_lite.config import Config, Workspace, dump_yaml
from ppdet_lite.config.origins import (
    is_bundled,
    is_overridden,
    is_users,
    value_at,
    with_overrides_of,
    with_value,
)
from ppdet_lite.config.values import Origin, leaves
from ppdet_lite.datasets.caps import caps_for
from ppdet_lite.datasets.catalog import Catalog, open_catalog
from ppdet_lite.datasets.dataset import columns_of
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.holding_out import fingerprint
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.paths import absolute_path
from ppdet_lite.datasets.training_images import training_images_in
from ppdet_lite.errors import ConfigError
from ppdet_lite.history import History

logger = logging.getLogger(__name__)

_ORIGIN = Origin("--data")
_DATASETS = ("TrainDataset", "EvalDataset", "TestDataset")
_STOCK_DATA = ("dataset/coco", "dataset/voc")  # where PaddleDetection's configs look
_MODELS_NEEDS = ("data_fields", "load_crowd")
_USERS_SELECTION = ("repeat", "sample_num", "allow_empty", "empty_ratio")


def for_training(
    config: Config,
    path: str | Path,
    format: Format | None = None,
    *,
    resumed: Config | None = None,
    earlier_batch: int | None = None,
    machine: Machine | None = None,
) -> Config:
    """`config` with the data at `path`, its classes, and a recipe that suits it.

    The keys that the user states hold, so apply overrides first. `resumed` is the config of the
    run that goes on, whose split and recipe are kept. `earlier_batch` is the global batch size of
    the run whose weights the config came from.
    """
    columns = columns_of(value_at(config, "TrainDataset.data_fields") or ())
    catalog, owned = open_catalog(path, format, columns), _Owned(config)
    catalog.require_objects(catalog.splits[0])
    _refuse_writing_into(catalog.layout.root, config)
    if resumed and value_at(resumed, "TrainDataset.name") != "DataFolder":
        resumed = None
    is_seed_new = is_overridden(config, "TrainDataset.split_seed")
    folder = _data_folder(catalog, path, resumed if resumed and not is_seed_new else config)
    # A split of format 1 stays while it can, since another would put training images into val.
    drawn = value_at(resumed or config, "TrainDataset.split_of")
    if drawn and (resumed or (catalog.pool and drawn == fingerprint(catalog.table(catalog.pool)))):
        folder["split_of"] = drawn
    sizes = _describe(catalog, folder)

    machine = machine or Machine.detect(config)
    recipe = Recipe(config, owned.is_users, max(sizes["train"], 1), machine, earlier_batch)
    most = max(int(np.diff(catalog.table(split).bounds).max(initial=0)) for split in catalog.splits)
    choices = caps_for(config, most) | recipe.choices() | {"weights": None}
    if resumed:
        choices = _as_before(choices, resumed)
    if owned.is_users("LearningRate.base_lr"):
        choices["LearningRate.reference_batch_size"] = None  # a stated rate is not scaled
    choices = {key: value for key, value in choices.items() if not owned.is_users(key)}
    fitted = _with_data(config, folder, "val", choices)
    _describe_recipe(fitted, config, choices, machine)
    return fitted


def for_evaluation(
    config: Config,
    path: str | Path,
    format: Format | None = None,
    *,
    split: str | None = None,
    history: History,
) -> Config:
    """`config` with the data at `path`, to score `split`.

    By default that is val, but a folder with no splits is scored whole unless it is the one that
    the model was trained on.
    """
    columns = columns_of(value_at(config, "EvalDataset.data_fields") or ())
    catalog = open_catalog(path, format, columns)
    catalog.require_objects(split if split and split in catalog.splits else catalog.pool or "val")
    folder = _data_folder(catalog, path, config)
    sizes = _describe(catalog, folder)
    if split is None:
        is_whole = len(catalog.splits) == 1 and not _is_training_data(folder, sizes, history)
        split = "all" if is_whole else "val"
    logger.info("Scoring the split '%s'; --split chooses another.", split)
    return _with_data(config, folder, split, {})


def has_stock_data(config: Config, section: str) -> bool:
    """Whether a data set is still the public one that the config was published with."""
    folder = f"{section}.dataset_dir"
    is_stock = str(value_at(config, folder)).rstrip("/") in _STOCK_DATA
    return is_stock and not is_overridden(config, section)


@dataclass(frozen=True)
class _Owned:
    """Overrides are the user's, and so are their own files. A stock recipe is for other data."""

    config: Config

    def is_users(self, key: str) -> bool:
        return any(f"{path}.".startswith(f"{key}.") for path in self._keys)

    @cached_property
    def _keys(self) -> list[str]:
        origins = {key: origin for key, _, origin in leaves(self.config)}
        folder = str(value_at(self.config, "TrainDataset.dataset_dir")).rstrip("/")
        is_stock = folder in _STOCK_DATA and not any(map(is_bundled, set(origins.values())))
        return [
            key
            for key, origin in origins.items()
            if origin.is_override
            or (is_users(origin) and (not is_stock or origin.source in self._files_over_stock))
        ]

    @cached_property
    def _files_over_stock(self) -> set[str]:
        """PaddleDetection's configs state `weights`, so a file that inherits it extends one."""
        if "weights" not in self.config or is_overridden(self.config, "weights"):
            return set()
        origins = map(self.config.origin, self.config)
        named = {origin.source for origin in origins if origin.is_over_bases}
        return named - {self.config.origin("weights").source}


def _data_folder(catalog: Catalog, path: str | Path, config: Config) -> dict[str, Any]:
    """The keys that the sections of all splits share."""
    seed = {"split_seed": value_at(config, "TrainDataset.split_seed") or 0} if catalog.pool else {}
    return {
        "name": "DataFolder",
        "dataset_dir": str(absolute_path(path).resolve()),
        "format": catalog.layout.format,
        "classes": catalog.names,
        **seed,
    }


def _with_data(
    config: Config, folder: Mapping[str, Any], scored: str, choices: Mapping[str, Any]
) -> Config:
    owned = _Owned(config)
    sections: dict[str, Any] = {"TestDataset": {"name": "ImageFolder"}}
    for section, split in ("TrainDataset", "train"), ("EvalDataset", scored):
        keys = [*_MODELS_NEEDS, *(k for k in _USERS_SELECTION if owned.is_users(f"{section}.{k}"))]
        kept = {key: value_at(config, f"{section}.{key}") for key in keys}
        stated = {key: value for key, value in kept.items() if value is not None}
        sections[section] = {**folder, "split": split, **stated}
    fitted = config.without(*_DATASETS, "num_classes")
    for key, value in {**sections, **choices}.items():
        fitted = with_value(fitted, key, value, _ORIGIN)
    return with_overrides_of(fitted, config)


def _is_training_data(
    folder: Mapping[str, Any], sizes: Mapping[str, int], history: History
) -> bool:
    """Whether the model was trained on most of the folder's train split, and none of its val."""
    if not (history.image_hashes and sizes["val"]):
        return False
    train, val = (
        training_images_in(Workspace(Config()).blueprint({**folder, "split": split})(), history)
        for split in ("train", "val")
    )
    return bool(train.mean() > 0.5 and not val.any())


def _as_before(choices: Mapping[str, Any], earlier: Config) -> dict[str, Any]:
    """The recipe of a resumed run, whatever machine it is on now."""
    sections = ("LearningRate", "OptimizerBuilder")
    before = {key: value for key, value, _ in leaves(earlier) if key.startswith(sections)}
    kept = {key: value_at(earlier, key) for key in choices if not key.startswith(sections)}
    return before | {key: value for key, value in kept.items() if value or key == "weights"}


def _refuse_writing_into(root: Path, config: Config) -> None:
    folder = absolute_path(str(config.get("save_dir", "output"))).resolve()
    if folder.is_relative_to(root) and not is_overridden(config, "save_dir"):
        raise ConfigError(
            f"The results would go to {folder}, inside the data's folder. "
            "Run from another folder, or pass -o save_dir=ELSEWHERE."
        )


def _describe(catalog: Catalog, folder: Mapping[str, Any]) -> dict[str, int]:
    """Log what the folder holds, and return the number of images in each split."""
    path, seed = folder["dataset_dir"], folder.get("split_seed")
    sizes = catalog.split_sizes(seed if isinstance(seed, int) else 0, folder.get("split_of"))
    counts = ", ".join(f"{split} {size}" for split, size in sizes.items())
    drawn = " (it states no train and val, so they were drawn)" if catalog.pool else ""
    logger.info(
        "%s holds %s labels. Images: %s%s. %d classes: %s.",
        *(
            path,
            catalog.layout.title,
            counts,
            drawn,
            len(catalog.names),
            some_of(catalog.names, 10),
        ),
    )
    tables = map(catalog.table, catalog.splits)
    if count := sum(int((np.diff(table.bounds) == 0).sum()) for table in tables):
        logger.info("%d images have no objects, and are kept as background.", count)
    for note in catalog.layout.notes:
        logger.info("%s", note)
    catalog.layout.findings.log(path)
    return sizes


def _describe_recipe(
    fitted: Config, config: Config, choices: Mapping[str, Any], machine: Machine
) -> None:
    settings = [
        f"{key}={dump_yaml(value, one_line=True)}"
        for key, value in choices.items()
        if value is not None and value_at(fitted, key) is not None
    ]
    if not settings:
        return
    logger.info(
        "Chosen to %s on %d %s rank(s); -o overrides any of them:\n  %s",
        "fine-tune" if config.get("pretrain_weights") else "train from scratch",
        *(machine.ranks, "GPU" if machine.on_gpu else "CPU", "\n  ".join(settings)),
    )
