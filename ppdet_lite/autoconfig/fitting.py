"""Point a config at a folder of labelled images, and adapt its settings to that data."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppdet_lite.autoconfig.crop_size import input_sizes
from ppdet_lite.autoconfig.flags import DATA_ORIGIN
from ppdet_lite.autoconfig.skeleton import has_skeleton
from ppdet_lite.config import Config, Workspace, dump_yaml
from ppdet_lite.datasets.catalog import Catalog
from ppdet_lite.datasets.dataset import columns_of
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.layouts.layout import IMAGE_FORMATS
from ppdet_lite.datasets.paths import absolute_path
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.datasets.training_images import training_images_in
from ppdet_lite.datasets.val_split import fingerprint
from ppdet_lite.errors import ConfigError, counted
from ppdet_lite.history import History

if TYPE_CHECKING:
    from ppdet_lite.autoconfig.recipe import Recipe

logger = logging.getLogger(__name__)

_DATASETS = ("TrainDataset", "EvalDataset", "TestDataset")
# Where published configs look.
_STOCK_DATA = ("dataset/coco", "dataset/voc", "dataset/imagenet", "dataset/dota")
# By name, so that evaluating an export with its config needs no Paddle.
_FORMAT_OF_MODEL: Mapping[str, Format] = {"Classifier": "classification", "Encoder": "unlabelled"}
_MODEL_KEYS = ("data_fields", "load_crowd")  # kept from the config's data sets
# These are kept if the user has set them.
_SELECTION_KEYS = ("repeat", "sample_num", "allow_empty", "empty_ratio", "partial_labels")


def for_training(
    config: Config,
    sources: DataSources,
    *,
    resumed: Config | None = None,
    earlier_batch: int | None = None,
    max_batch: int | None = None,
) -> Config:
    """`config` with this data, its classes, and a recipe that suits it.

    Keys that the user has set are kept, so apply overrides first. `resumed` is the config of a
    `--data` run to resume, whose split and recipe are kept. `earlier_batch` is the global batch
    size of the weights that the config came from. `max_batch` limits each rank's batch size.
    """
    sources, is_fixed = _as_model_reads(sources, config), _fixed_key_predicate(config)
    if resumed:
        sources = _as_in_run(sources, DataSources.stored(resumed.get("TrainDataset")))
    catalogs = sources.catalogs(columns_of(config.value_at("TrainDataset.data_fields") or ()))
    for catalog in catalogs:
        catalog.require_objects(catalog.splits[0])
        _refuse_writing_into(catalog.layout.root, config)
    is_seed_new = config.is_overridden("TrainDataset.split_seed")
    folder = _shared_keys(sources, resumed if resumed and not is_seed_new else config)
    # Keep a format 1 split if possible, since a new one would put training images into val.
    drawn = not catalogs[1:] and (resumed or config).value_at("TrainDataset.split_of")
    if drawn and (resumed or (catalog.pool and drawn == fingerprint(catalog.table(catalog.pool)))):
        folder["split_of"] = drawn
    sizes = _log_sources(sources, folder)

    # These load Paddle, which a mistake in the data need not wait for.
    from ppdet_lite.autoconfig.data_fit import raised_nms_limits
    from ppdet_lite.autoconfig.recipe import ImageRecipe, Machine, Recipe

    images, machine = max(sum(one["train"] for one in sizes), 1), Machine.detect(config)
    kind = ImageRecipe if image_format(config) else Recipe
    recipe = kind(config, is_fixed, images, machine, earlier_batch, max_batch)
    tables = [catalog.table(split) for catalog in catalogs for split in catalog.splits]
    most = max(int(np.diff(table.offsets).max(initial=0)) for table in tables)
    choices = raised_nms_limits(config, most) | recipe.choices() | {"weights": None}
    choices |= input_sizes(config, tables, machine.on_gpu)
    if resumed:
        choices = _resumed_choices(choices, resumed)
    if is_fixed("LearningRate.base_lr"):
        choices["LearningRate.reference_batch_size"] = None  # the user's value is not scaled
    choices = {key: value for key, value in choices.items() if not is_fixed(key)}
    fitted = _with_data(config, folder, "val", choices)
    _log_recipe(recipe, fitted, choices)
    return fitted


def for_evaluation(
    config: Config,
    sources: DataSources,
    *,
    split: str | None = None,
    history: History,
    trained: Config | None = None,
) -> Config:
    """`config` with this data, to evaluate on `split`.

    By default that is val, but all of a folder without splits, unless the model was trained on it.
    The classes are renamed and chosen as in `trained`, the config in the model's weights.
    """
    run = DataSources.stored(trained and trained.get("TrainDataset"))
    sources = _as_model_reads(sources.with_choice_of(run), config)
    catalogs = sources.catalogs(columns_of(config.value_at("EvalDataset.data_fields") or ()))
    for one in catalogs:
        one.require_objects(split if split and split in one.splits else one.pool or "val")
    folder = _shared_keys(sources, config)
    if sources.choice.keep or (run and run.paths[1:]):
        folder["partial_labels"] = True
    sizes, splits = _log_sources(sources, folder), []
    for path, catalog, own in zip(sources.resolved_paths, catalogs, sizes, strict=True):
        is_whole = split is None and len(catalog.splits) == 1
        if is_whole and history.image_hashes and own["val"]:
            is_whole = not _is_training_data(path, catalog, folder.get("split_seed", 0), history)
        splits.append(split or ("all" if is_whole else "val"))
    logger.info(
        "Scoring the split '%s'; --split chooses another.", " + ".join(dict.fromkeys(splits))
    )
    return _with_data(config, folder, splits if len(set(splits)) > 1 else splits[0], {})


def image_format(config: Config) -> Format | None:
    """The format of the data for a model of whole images. None for a detector."""
    stated = config.value_at("TrainDataset.format")
    formats = stated if isinstance(stated, tuple) else (stated,)
    of_data = next((one for one in IMAGE_FORMATS if one in formats), None)
    return _FORMAT_OF_MODEL.get(str(config.get("architecture")), of_data)


def needs_trial_step(config: Config) -> bool:
    """Whether `for_training` chooses the batch size for a GPU, where it may not fit."""
    from ppdet_lite.autoconfig.recipe import Machine

    is_stated = _fixed_key_predicate(config)("TrainReader.batch_size")
    return not is_stated and Machine.detect(config).on_gpu


def has_stock_data(config: Config, section: str) -> bool:
    """Whether a data set is still the public one that the config was published with."""
    folder = f"{section}.dataset_dir"
    is_stock = str(config.value_at(folder)).rstrip("/") in _STOCK_DATA
    return is_stock and not config.is_overridden(section)


def _fixed_key_predicate(config: Config) -> Callable[[str], bool]:
    """The predicate is true for a key or section that the user set, by `-o` or in their file.

    An unchanged config of PaddleDetection's is not the user's, since it is tuned for other data.
    """
    origins = {key: origin for key, _, origin in config.leaves()}
    folder = str(config.value_at("TrainDataset.dataset_dir")).rstrip("/")
    is_stock = folder in _STOCK_DATA and not any(origin.is_bundled for origin in origins.values())
    own_files = set()
    # Each config of PaddleDetection's sets `weights`, so a file that inherits it is the user's.
    if (weights := config.origin_at("weights")) and not weights.is_override:
        files = {origin.source for origin in map(config.origin, config) if origin.overrides_bases}
        own_files = files - {weights.source}
    keys = [
        key
        for key, origin in origins.items()
        if origin.is_override
        or (config.is_set_by_user(key) and (not is_stock or origin.source in own_files))
    ]
    return lambda key: any(f"{path}.".startswith(f"{key}.") for path in keys)


def _as_model_reads(sources: DataSources, config: Config) -> DataSources:
    sources = sources.with_default_format(image_format(config))
    if sources.has_keypoint_files and has_skeleton(config):
        return sources.with_keypoint_files()
    return sources


def _as_in_run(sources: DataSources, run: DataSources | None) -> DataSources:
    """With the run's order and classes, on which an exact resume depends."""
    if run and sorted(run.paths) == sorted(sources.resolved_paths):
        formats = dict(zip(sources.resolved_paths, sources.formats, strict=True))
        sources = replace(sources, paths=run.paths, formats=tuple(map(formats.get, run.paths)))
    return sources.with_choice_of(run)


def _shared_keys(sources: DataSources, config: Config) -> dict[str, Any]:
    """The data set's arguments that are the same for all splits."""
    is_drawn = any(catalog.pool for catalog in sources.catalogs())
    seed = {"split_seed": config.value_at("TrainDataset.split_seed") or 0} if is_drawn else {}
    return sources.arguments() | seed


def _with_data(
    config: Config,
    folder: Mapping[str, Any],
    eval_split: str | list[str],
    choices: Mapping[str, Any],
) -> Config:
    is_fixed = _fixed_key_predicate(config)
    sections: dict[str, Any] = {"TestDataset": {"name": "ImageFolder"}}
    for section, split in ("TrainDataset", "train"), ("EvalDataset", eval_split):
        keys = [*_MODEL_KEYS, *(k for k in _SELECTION_KEYS if is_fixed(f"{section}.{k}"))]
        kept = {key: config.value_at(f"{section}.{key}") for key in keys}
        given = {key: value for key, value in kept.items() if value is not None}
        sections[section] = {**folder, "split": split, **given}
    if image_format(config) == "unlabelled":
        del sections["EvalDataset"]
    fitted = config.without(*_DATASETS, "num_classes")
    for key, value in {**sections, **choices}.items():
        fitted = fitted.with_value(key, value, DATA_ORIGIN)
    return fitted.with_overrides_of(config)


def _is_training_data(path: str, catalog: Catalog, seed: int, history: History) -> bool:
    """Whether the model was trained on most of the folder's train split, and none of its val."""
    folder = {"name": "DataFolder", "dataset_dir": path, "format": catalog.layout.format}
    build = Workspace(Config()).blueprint
    train, val = (
        training_images_in(build({**folder, "split": split, "split_seed": seed})(), history)
        for split in ("train", "val")
    )
    return bool(train.mean() > 0.5 and not val.any())


def _resumed_choices(choices: Mapping[str, Any], earlier: Config) -> dict[str, Any]:
    """The choices of the resumed run, even if the machine has changed."""
    sections = ("LearningRate", "OptimizerBuilder")
    before = {key: value for key, value, _ in earlier.leaves() if key.startswith(sections)}
    kept = {key: earlier.value_at(key) for key in choices if not key.startswith(sections)}
    return before | {key: value for key, value in kept.items() if value or key == "weights"}


def _refuse_writing_into(root: Path, config: Config) -> None:
    folder = absolute_path(str(config.get("save_dir", "output"))).resolve()
    if folder.is_relative_to(root) and not config.is_overridden("save_dir"):
        raise ConfigError(
            f"The results would go to {folder}, inside the data's folder. "
            "Run from another folder, or pass -o save_dir=ELSEWHERE."
        )


def _log_sources(sources: DataSources, folder: Mapping[str, Any]) -> list[dict[str, int]]:
    """Log what each source holds and lacks, and return the sizes of each one's splits."""
    pairs = list(zip(sources.resolved_paths, sources.catalogs(), strict=True))
    names = folder["classes"]
    sizes = [_log_data(path, catalog, folder) for path, catalog in pairs]
    if pairs[1:] or sources.choice:
        logger.info("The data has %s: %s.", counted(len(names), "class"), some_of(names, 10))
    for path, catalog in pairs if pairs[1:] else ():
        labelled = catalog.labelled_names("train", names, sources.choice)
        if lacking := [name for name in names if name not in labelled]:
            logger.info("%s has no labels of %s.", path, some_of(lacking, 10))
    return sizes


def _log_data(path: str, catalog: Catalog, folder: Mapping[str, Any]) -> dict[str, int]:
    """Log what the folder holds, and return the number of images in each split."""
    seed = folder.get("split_seed")
    sizes = catalog.split_sizes(seed if isinstance(seed, int) else 0, folder.get("split_of"))
    counts = ", ".join(f"{split} {size}" for split, size in sizes.items())
    drawn = " (split at random, since it defines no val)" if catalog.pool else ""
    classes = f"{counted(len(catalog.names), 'class')}: {some_of(catalog.names, 10)}"
    if catalog.layout.format == "unlabelled":
        logger.info("%s holds %d images to train on, without labels.", path, sizes["train"])
    else:
        title = catalog.layout.title
        logger.info("%s holds %s labels. Images: %s%s. %s.", path, title, counts, drawn, classes)
    tables = map(catalog.table, catalog.splits)
    if count := sum(int((np.diff(table.offsets) == 0).sum()) for table in tables):
        logger.info("Images without objects are kept, as background (%d).", count)
    for note in catalog.layout.notes:
        logger.info("%s", note)
    catalog.layout.findings.log(path)
    return sizes


def _log_recipe(recipe: Recipe, fitted: Config, choices: Mapping[str, Any]) -> None:
    settings = [
        f"{key}={dump_yaml(value, one_line=True)}"
        for key, value in choices.items()
        if value is not None and fitted.value_at(key) is not None
    ]
    goal = "train from scratch" if recipe.from_scratch else "fine-tune"
    if settings:
        device = counted(recipe.machine.ranks, "GPU") if recipe.machine.on_gpu else "the CPU"
        message = "Chosen to %s on %s; -o overrides any of them:\n  %s"
        logger.info(message, goal, device, "\n  ".join(settings))
