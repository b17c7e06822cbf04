"""Complete a model's config from its data or its weights: classes, NMS limits, pixel scale."""

from __future__ import annotations

import logging

from ppdet_lite.config import Config, PixelScale, Workspace, dump_yaml
from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.image_size import (
    TRANSFORM_LISTS,
    Size,
    size_key,
    stated_size,
    with_image_size,
)
from ppdet_lite.config.settings import SETTING_KEYS, AmpSettings, keys_of
from ppdet_lite.config.values import Origin
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.classes import numbered, rename_classes
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures import Category, Classes
from ppdet_lite.transforms import choose_pixel_scale, find_pixel_scale
from ppdet_lite.transforms.bit_depth import covering_scale
from ppdet_lite.weights import Weights, is_url

logger = logging.getLogger(__name__)

_NON_MODEL_KEYS = (SETTING_KEYS - {"norm_type", "pixel_scale"}) | {
    *("TrainDataset", "EvalDataset", "TestDataset"),
    *("TrainReader", "LearningRate", "OptimizerBuilder"),
}
_TRAINING_TRANSFORMS = [f"TrainReader.{key}" for key in TRANSFORM_LISTS]
_FROM_DATA = Origin("the training data")
NMS_LIMIT_KEYS = (".keep_top_k", ".nms_top_k")


def raised_nms_limits(config: Config, most_objects: int) -> dict[str, int]:
    """New values for the NMS limits that are below the most objects in one image."""
    return {
        key: 2 * most_objects
        for key, value, _ in config.leaves()
        if key.endswith(NMS_LIMIT_KEYS) and isinstance(value, int) and 0 < value < most_objects
    }


class DataFit:
    """The config values that depend on the training data. Finding them reads all of its labels."""

    def __init__(self, config: Config, dataset: Dataset, is_resumed: bool = False) -> None:
        most = max(len(sample.objects) for sample in dataset)
        _require_enough_queries(config, most, dataset)
        self._pixel_scale = choose_pixel_scale(dataset)
        if isinstance(self._pixel_scale, tuple) and not config.get("pixel_scale"):
            message = "The images of over 8 bits are stretched: %g is black, and %g is white."
            logger.info(message, *self._pixel_scale)
        self._nms_limits: dict[str, int] = {}
        for key, value in raised_nms_limits(config, most).items():
            origin = config.origin_at(key)
            is_runs_own = is_resumed and origin is not None and origin.is_from_weights
            if not (config.is_set_by_user(key) or is_runs_own):
                logger.info("An image has %d objects, so %s is raised to %d.", most, key, value)
                self._nms_limits[key] = value

    def apply(self, config: Config) -> Config:
        for key, value in self._nms_limits.items():
            config = config.with_value(key, value, _FROM_DATA)
        return with_pixel_scale(config, self._pixel_scale)


def with_pixel_scale(config: Config, scale: PixelScale | None) -> Config:
    """The config with a `pixel_scale` that covers `scale`, unless the user has stated one."""
    if not scale or config.is_set_by_user("pixel_scale"):
        return config
    scale = covering_scale(scale, config.get("pixel_scale"))
    return config.with_value("pixel_scale", scale, _FROM_DATA)


def _require_enough_queries(config: Config, most_objects: int, dataset: Dataset) -> None:
    """A DETR matches one object to each query, and would learn the rest as background."""
    for part in Workspace(config).blueprint(config["architecture"]).walk():
        if parameter := signature_of(part.cls).parameters.get("num_queries"):
            queries = part.arguments.get("num_queries", parameter.default)
            if queries < most_objects:
                raise ConfigError(
                    f"An image of {dataset.source} has {most_objects} objects, and this model can "
                    f"find at most {queries}. Cut such images into tiles, or set "
                    f"-o {part.cls.__name__}.num_queries={most_objects} "
                    f"-o DETRPostProcess.num_top_queries={most_objects}."
                )


def with_trained_settings(config: Config, weights: Weights) -> Config:
    """Take over the model's settings from the weights' config, except where the user set others.

    These are the NMS limits, the pixel scale, and whatever `-o` or the data changed in training.
    """
    if not weights.config or weights.config.get("architecture") != config.get("architecture"):
        return config
    used_data_flag = weights.config.value_at("TrainDataset.name") in ("DataFolder", "DataFolders")
    is_other_count = config.get("num_classes") not in (None, len(weights.classes or ()))
    if used_data_flag and is_other_count and not config.is_overridden("num_classes"):
        config = config.without("num_classes")  # training with `--data` ignored it too
    taken = []
    if size := _size_to_take(config, weights):
        config = with_image_size(config, size, Origin(str(weights.source)))
        key = size_key(config)
        taken.append(f"{key}={dump_yaml(config[key], one_line=True)}")
    for key, value, origin in weights.config.leaves():
        if not _is_model_key(key) or value == config.value_at(key) or config.is_overridden(key):
            continue
        was_changed = origin.line is None and not key.endswith(("batch_size", "_epoch"))
        depends_on_data = key.endswith((*NMS_LIMIT_KEYS, "pixel_scale"))
        if config.is_set_by_user(key):
            applies = was_changed and depends_on_data
        else:
            applies = was_changed or depends_on_data
        if applies:
            config = config.with_value(key, value, origin)
            taken.append(f"{key}={dump_yaml(value, one_line=True)}")
    if taken:
        logger.info("As in training: %s", " ".join(taken))
    return config


def _size_to_take(config: Config, weights: Weights) -> Size | None:
    """Their image size, if it was changed together with the training sizes, as `--imgsz` does."""
    trained = weights.config or Config()
    key, size = size_key(trained), stated_size(trained)
    if size == stated_size(config) or config.is_overridden(key):
        return None
    origins = map(trained.origin_at, _TRAINING_TRANSFORMS)
    is_changed = isinstance(size, tuple) and trained.origin(key).line is None
    return size if is_changed and any(one and one.line is None for one in origins) else None


def with_resumed_settings(config: Config, weights: Weights, dataset: Dataset) -> Config:
    """Take over the checkpoint's image size, pixel scale, and record of which keys were overrides.

    A run that stored no scale did not stretch its images, and so must not begin to.
    """
    if (size := _size_to_take(config, weights)) and not config.is_set_by_user(size_key(config)):
        moved = with_image_size(config, size, Origin(str(weights.source)))
        config = moved.with_overrides_of(config)
    for key, value, origin in (weights.config or Config()).leaves():
        is_recorded = _is_model_key(key) or key in _TRAINING_TRANSFORMS
        if origin.line is None and is_recorded and value == config.value_at(key):
            config = config.with_value(key, value, origin)
    stored = (weights.config or Config()).value_at("pixel_scale")
    return with_pixel_scale(config, stored or find_pixel_scale(dataset))


def with_precision_of_run(config: Config, run: Config) -> Config:
    """Under a config's `amp: auto`, a resumed run keeps its AMP keys, except for overrides."""
    if config.get("amp") != "auto" or config.is_overridden("amp"):
        return config
    keys = [key for key in keys_of(AmpSettings) if not config.is_set_by_user(key) or key == "amp"]
    changed = [key for key in keys if config.get(key) != run.get(key)]
    return config.without(*changed).overlaid(run.only(*changed)) if changed else config


def _is_model_key(key: str) -> bool:
    return key.partition(".")[0] not in _NON_MODEL_KEYS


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
    if listed and config.is_set_by_user("class_names"):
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


def _with_category_ids(classes: Classes, others: Classes) -> Classes:
    """`classes` with the category ids of `others`, if all of them are among those."""
    ids = {name.casefold(): id_ for id_, name in others}
    if all(name.casefold() in ids for _, name in classes):
        return tuple(Category(ids[name.casefold()], name) for _, name in classes)
    return classes
