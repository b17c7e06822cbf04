"""The values that every run takes from its training data: NMS limits and the pixel scale."""

from __future__ import annotations

import logging

from ppdet_lite.config import Config, PixelScale, Workspace
from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.values import Origin
from ppdet_lite.datasets import Dataset
from ppdet_lite.errors import ConfigError
from ppdet_lite.transforms import choose_pixel_scale
from ppdet_lite.transforms.bit_depth import covering_scale

logger = logging.getLogger(__name__)


_FROM_DATA = Origin("the training data")
NMS_LIMIT_KEYS = (".keep_top_k", ".nms_top_k")


def raised_nms_limits(config: Config, most_objects: int) -> dict[str, int]:
    """New values for the NMS limits that are below the most objects in one image."""
    return {
        key: 2 * most_objects
        for key, value, _ in config.leaves()
        if key.endswith(NMS_LIMIT_KEYS) and isinstance(value, int) and 0 < value < most_objects
    }


def max_detections(workspace: Workspace) -> int | None:
    """The most detections that the model gives for an image, if its config states a limit."""
    parts = workspace.blueprint(workspace.config["architecture"]).walk()
    keys = ("keep_top_k", "num_top_queries")
    limits = [part.arguments[key] for part in parts for key in keys if key in part.arguments]
    return max(limits, default=None)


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
