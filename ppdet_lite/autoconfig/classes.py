"""Choose a model's classes, from its weights, its config or its data."""

from __future__ import annotations

import logging
from pathlib import Path

from ppdet_lite.config import CONFIG_FILE, Config
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.classes import COCO_IDS, numbered, rename_classes
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Category, Classes
from ppdet_lite.weights import Weights, is_url

logger = logging.getLogger(__name__)


def check_num_classes(config: Config, classes: Classes, source: object) -> Classes:
    """Return `classes`. It is an error if the config's `num_classes` differs."""
    stated = config.get("num_classes")
    if stated not in (None, len(classes)):
        names = ", ".join(name for _, name in classes[:6]) + (", ..." if len(classes) > 6 else "")
        raise ConfigError(
            f"num_classes is {stated}, but {source} has {len(classes)} ({names}). "
            f"Set num_classes to {len(classes)}.",
            where=config.origin("num_classes"),
        )
    return classes


def classes_of(weights: Weights, config: Config) -> Classes | None:
    """The classes stored with the weights. `-o class_names=` renames them."""
    if weights.classes and config.get("class_names") and config.is_overridden("class_names"):
        return rename_classes(weights.classes, config["class_names"], config.origin("class_names"))
    return weights.classes


def classes_to_predict(config: Config, weights: Weights | None, dataset: Dataset | None) -> Classes:
    """The names in the weights; else `class_names`; else those of the data; else indices."""
    if weights and (own := classes_of(weights, config)):
        return check_num_classes(config, own, weights.source)
    count, of_data = config.get("num_classes"), dataset.classes if dataset is not None else ()
    listed = _with_category_ids(numbered(map(str, config.get("class_names") or ())), of_data)
    if listed and config.is_set_by_user("class_names") and not _has_stale_names(config):
        return check_num_classes(config, listed, "class_names")
    # The bundled configs list COCO's names, which are certain only for the published weights.
    is_published = weights is not None and is_url(weights.source)
    is_reordered = {name for _, name in listed} == {name.casefold() for _, name in of_data}
    for classes in (listed, of_data) if is_published or is_reordered else (of_data, listed):
        if classes and count in (None, len(classes)):
            return classes
    if dataset is not None and of_data:
        return check_num_classes(config, of_data, dataset.source)
    if count is None:
        raise ConfigError("Neither the weights nor the config name the classes. Set num_classes.")
    logger.warning(
        "Neither the weights nor the config name the classes, so they are shown as numbers. "
        "Set class_names to name them."
    )
    return numbered(map(str, range(count)))


def _has_stale_names(config: Config) -> bool:
    """The config.yml of a run of version 0.1.0 lists COCO's names beside its own data's count."""
    is_of_run = Path(config.origin("class_names").source).name == CONFIG_FILE
    are_cocos = len(config["class_names"]) == len(COCO_IDS)
    return is_of_run and are_cocos and config.get("num_classes") not in (None, len(COCO_IDS))


def _with_category_ids(classes: Classes, others: Classes) -> Classes:
    """`classes` with the category ids of `others`, if all of them are among those."""
    ids = {name.casefold(): id_ for id_, name in others}
    if all(name.casefold() in ids for _, name in classes):
        return tuple(Category(ids[name.casefold()], name) for _, name in classes)
    return classes
