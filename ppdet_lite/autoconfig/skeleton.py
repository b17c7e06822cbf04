"""Give a pose model the skeleton of its training data."""

from __future__ import annotations

import logging
from dataclasses import asdict

from ppdet_lite.columns import Skeleton
from ppdet_lite.config import Config, Workspace
from ppdet_lite.config.arguments import build_dataclass
from ppdet_lite.config.checks import unread_keys
from ppdet_lite.config.values import Origin, freeze
from ppdet_lite.datasets.skeletons import describe_skeleton, skeleton_of

logger = logging.getLogger(__name__)

_KEY = "skeleton"
_ORIGIN = Origin("the training data")


def has_skeleton(config: Config) -> bool:
    """Whether the config is of a pose model."""
    if "architecture" not in config:
        return False
    import ppdet_lite.modeling  # noqa: F401  Loads Paddle, and registers the models.

    probe = config if _KEY in config else config.with_value(_KEY, None, _ORIGIN)
    return _KEY not in unread_keys(Workspace(probe))


def with_skeleton_of_data(config: Config) -> Config:
    """The user's `skeleton` keys are kept, as are those of weights with the data's points."""
    if not has_skeleton(config) or not config.get("TrainDataset"):
        return config
    if (of_data := skeleton_of(Workspace(config).create("TrainDataset"))) is None:
        return config
    stated = config[_KEY] if isinstance(config.get(_KEY), Config) else Config()
    if set(of_data.names) != set(stated.get("names") or ()):
        stated = stated.only(*(key for key in stated if config.is_set_by_user(f"{_KEY}.{key}")))
    names = tuple(map(str, stated.get("names") or of_data.names))
    is_same_order = names == of_data.names or (of_data.is_numbered and len(names) == len(of_data))
    defaults = freeze(asdict(of_data) if is_same_order else {}, _ORIGIN)
    section = defaults.overlaid(stated.only(*(key for key in stated if stated[key] is not None)))
    skeleton = build_dataclass(Skeleton, section, _KEY, _ORIGIN).completed()
    logger.info("%s", " ".join(describe_skeleton(skeleton)))
    for key, value in asdict(skeleton).items():
        if stated.get(key) != value or key not in stated:
            config = config.with_value(f"{_KEY}.{key}", value, _ORIGIN)
    return config
