"""`--data`: a config, pointed at a folder of labelled images and fitted to it."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Config, bundled_configs, dump_yaml
from ppdet_lite.config.values import Origin, freeze, leaves
from ppdet_lite.datasets.catalog import Catalog
from ppdet_lite.datasets.data_folder import Split
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.holding_out import fingerprint, held_out
from ppdet_lite.datasets.layouts import Format, find_layout
from ppdet_lite.datasets.paths import joined
from ppdet_lite.datasets.recipe import Machine, Recipe, value_at
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.errors import ConfigError

logger = logging.getLogger(__name__)

_ORIGIN = Origin("--data")
_DATASETS = ("TrainDataset", "EvalDataset", "TestDataset")
_STOCK_DATA = ("dataset/coco", "dataset/voc")  # where PaddleDetection's configs look


def with_data(
    config: Config,
    path: str | Path,
    *,
    mode: Literal["train", "eval"] = "train",
    split: Split | None = None,
    format: Format | None = None,
    earlier: Config | None = None,
    machine: Machine | None = None,
) -> Config:
    """`config` with the data at `path`, its classes and, to train, a recipe that suits it.

    Overrides that `config` already holds win, so apply them first. `split` is the one to evaluate.
    `earlier` is the config of the run that is resumed, whose recipe is kept; or of the model to
    evaluate, which tells whether a part of this data was held out from it.
    """
    catalog = Catalog(find_layout(path, format))
    path, owned = joined(path).resolve(), _Owned(config)
    scored = split if split and split in catalog.splits else catalog.pool or "val"
    catalog.require_objects(catalog.splits[0] if mode == "train" else scored)
    shared: dict[str, Any] = {
        "name": "DataFolder",
        "dataset_dir": str(path),
        "format": catalog.layout.format,
        "classes": catalog.names,
    }
    seed = value_at(config, "TrainDataset.split_seed") or 0
    if catalog.pool:
        shared |= {"split_seed": seed, "split_of": fingerprint(catalog.table(catalog.pool))}
    if mode == "eval":
        shared, split = _for_evaluation(catalog, shared, split, earlier or config)
    sizes = _split_sizes(catalog, seed if isinstance(seed, int) else 0)
    _describe(catalog, path, sizes)
    if mode == "eval":
        logger.info("Scoring the split '%s'; --split chooses another.", split)

    choices: dict[str, Any] = dict(_room_for_crowds(config, catalog))
    if mode == "train":
        _refuse_writing_into(catalog.layout.root, config)
        recipe = Recipe(config, owned.is_users, sizes["train"], machine or Machine.detect(config))
        choices |= recipe.choices() | {"weights": None}
        if earlier and value_at(earlier, "TrainDataset.name") == "DataFolder":
            choices = _as_before(choices, earlier)
        if owned.is_users("LearningRate.base_lr"):
            choices["LearningRate.reference_batch_size"] = None  # a stated rate is not scaled
    choices = {key: value for key, value in choices.items() if not owned.is_users(key)}
    sections = {
        "TrainDataset": shared | {"split": "train"} | _fields(config, "TrainDataset"),
        "EvalDataset": shared | {"split": split or "val"} | _fields(config, "EvalDataset"),
        "TestDataset": {"name": "ImageFolder"},
    }
    fitted = config.without(*_DATASETS, "num_classes")
    for key, value in (sections | choices).items():
        fitted = fitted.merged(_nested(key, value, _ORIGIN))
    for key, value, origin in leaves(config):
        if origin.is_override:
            fitted = fitted.merged(_nested(key, value, origin))
    if mode == "train":
        _describe_recipe(fitted, config, choices, recipe.machine)
    return fitted


@dataclass(frozen=True)
class _Owned:
    """Overrides are the user's, and so are their own files. A stock recipe is for other data."""

    config: Config

    def is_users(self, key: str) -> bool:
        return any(f"{path}.".startswith(f"{key}.") for path in self._keys)

    @cached_property
    def _keys(self) -> list[str]:
        ours = str(next(iter(bundled_configs().values())).parents[1])
        sources = {origin.source for _, _, origin in leaves(self.config)}
        bundled = {source for source in sources if str(Path(source).resolve()).startswith(ours)}
        folder = str(value_at(self.config, "TrainDataset.dataset_dir")).rstrip("/")
        is_stock = not bundled and folder in _STOCK_DATA
        is_fitted = value_at(self.config, "TrainDataset.name") == "DataFolder"
        files = set() if is_stock or is_fitted else sources - bundled
        stated = leaves(self.config)
        return [key for key, _, origin in stated if origin.is_override or origin.source in files]


def _nested(key: str, value: Any, origin: Origin) -> Config:
    for part in reversed(key.split(".")):
        value = {part: value}
    return freeze(value, origin)


def _fields(config: Config, section: str) -> dict[str, Any]:
    """What the model needs from its data, as against where that is."""
    values = {key: value_at(config, f"{section}.{key}") for key in ("data_fields", "load_crowd")}
    return {key: value for key, value in values.items() if value is not None}


def _for_evaluation(
    catalog: Catalog, shared: dict[str, Any], split: Split | None, model: Config
) -> tuple[dict[str, Any], Split]:
    """Data in one piece is scored whole, unless the model was trained on a part of it."""
    keys = ("dataset_dir", "split_of", "split_seed")
    trained = {key: value_at(model, f"TrainDataset.{key}") for key in keys}
    if trained["split_of"] and any(trained[key] == shared.get(key) for key in keys[:2]):
        return shared | {key: trained[key] for key in keys[1:]}, split or "val"
    return shared, split or ("all" if len(catalog.splits) == 1 else "val")


def _split_sizes(catalog: Catalog, seed: int) -> dict[str, int]:
    sizes = {split: _present(catalog.table(split)).sum() for split in catalog.splits}
    if catalog.pool:
        held = held_out(catalog.table(catalog.pool), seed).sum()
        sizes = {"train": sizes.pop(catalog.pool) - held, "val": held} | sizes
    return {split: max(int(size), split == "train") for split, size in sizes.items()}


def _present(table: LabelTable) -> NDArray[np.bool_]:
    return np.array([table.path(row).is_file() for row in range(len(table.images))], bool)


def _room_for_crowds(config: Config, catalog: Catalog) -> Iterator[tuple[str, int]]:
    """NMS must keep more boxes than the fullest image has objects."""
    most = max(int(np.diff(catalog.table(split).bounds).max(initial=0)) for split in catalog.splits)
    for key, value, _ in leaves(config):
        if key.endswith("keep_top_k") and isinstance(value, int) and 0 < value < most:
            yield key, 2 * most


def _as_before(choices: Mapping[str, Any], earlier: Config) -> dict[str, Any]:
    """The recipe of a resumed run, whatever machine it is on now."""
    sections = ("LearningRate", "OptimizerBuilder")
    before = {key: value for key, value, _ in leaves(earlier) if key.startswith(sections)}
    kept = {key: value_at(earlier, key) for key in choices if not key.startswith(sections)}
    return before | {key: value for key, value in kept.items() if value or key == "weights"}


def _refuse_writing_into(root: Path, config: Config) -> None:
    is_chosen = "save_dir" in config and config.origin("save_dir").is_override
    folder = joined(str(config.get("save_dir", "output"))).resolve()
    if folder.is_relative_to(root) and not is_chosen:
        raise ConfigError(
            f"The results would go to {folder}, inside the data's folder. "
            "Run from another folder, or pass -o save_dir=ELSEWHERE."
        )


def _describe(catalog: Catalog, path: Path, sizes: Mapping[str, int]) -> None:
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
    if catalog.pool and not sizes["val"]:
        logger.warning("No image can be spared for validation, so val is the training images.")
    for note in catalog.layout.notes:
        logger.info("%s", note)
    catalog.layout.findings.log(path)


def _describe_recipe(
    fitted: Config, config: Config, choices: Mapping[str, Any], machine: Machine
) -> None:
    settings = [
        f"{key}={dump_yaml(value, one_line=True)}"
        for key, value in choices.items()
        if value is not None and value_at(fitted, key) is not None
    ]
    logger.info(
        "Chosen to %s on %d %s rank(s); -o overrides any of them:\n  %s",
        "fine-tune" if config.get("pretrain_weights") else "train from scratch",
        *(machine.ranks, "GPU" if machine.on_gpu else "CPU", "\n  ".join(settings)),
    )
