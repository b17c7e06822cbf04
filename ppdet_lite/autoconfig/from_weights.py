"""The values that a config takes from the weights that it loads, or from a resumed run."""

from __future__ import annotations

import logging

from ppdet_lite.autoconfig.data_fit import NMS_LIMIT_KEYS, with_pixel_scale
from ppdet_lite.autoconfig.image_size import size_key, stated_size, with_image_size
from ppdet_lite.config import Config, dump_yaml
from ppdet_lite.config.settings import SETTING_KEYS, AmpSettings, keys_of
from ppdet_lite.config.values import Origin
from ppdet_lite.datasets import Dataset
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms import find_pixel_scale
from ppdet_lite.transforms.configured import TRANSFORM_LISTS
from ppdet_lite.weights import Weights

logger = logging.getLogger(__name__)

_NON_MODEL_KEYS = (SETTING_KEYS - {"norm_type", "pixel_scale"}) | {
    *("TrainDataset", "EvalDataset", "TestDataset"),
    *("TrainReader", "LearningRate", "OptimizerBuilder"),
}
_MAX_SHOWN = 60  # characters of a value in the log
_TRAINING_TRANSFORMS = [f"TrainReader.{key}" for key in TRANSFORM_LISTS]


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
        taken.append(_shown(key, config[key]))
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
            taken.append(_shown(key, value))
    if taken:
        logger.info("As in training: %s", " ".join(taken))
    return config


def _shown(key: str, value: object) -> str:
    text = dump_yaml(value, one_line=True)
    return f"{key}={text if len(text) <= _MAX_SHOWN else '...'}"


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
