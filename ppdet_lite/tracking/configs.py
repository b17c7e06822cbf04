"""Split a config into its detector and its tracker, also PaddleDetection's ByteTrack configs."""

from __future__ import annotations

from typing import Any

from ppdet_lite.config import Blueprint, Config, Workspace, component, register
from ppdet_lite.errors import ConfigError, UserError, did_you_mean
from ppdet_lite.tracking.bytetrack import JDETracker
from ppdet_lite.tracking.ocsort import OCSORTTracker
from ppdet_lite.tracking.tracker import Tracker

TRACKERS = {"bytetrack": JDETracker.__name__, "ocsort": OCSORTTracker.__name__}
SCORE_KEYS = ("threshold", "conf_thres", "det_thresh")

_MOT_KEYS = (
    *("det_weights", "reid_weights"),
    *("EvalMOTDataset", "TestMOTDataset", "EvalMOTReader", "TestMOTReader"),
)


@register
class ByteTrack:
    """PaddleDetection's name for a detector with a tracker. Creating it gives the detector."""

    __inject__ = ("detector",)

    def __new__(cls, detector: Any, reid: str | None = None, tracker: Any = None) -> Any:
        _refuse_reid(reid)
        return detector

    def __init__(
        self, detector: Any = component("YOLOX"), reid: str | None = None, tracker: Any = None
    ) -> None:
        """It declares the section's keys, and never runs."""


def detector_config(config: Config) -> Config:
    """The config without its tracker: that of a plain detector."""
    tracker_keys = config.keys() & {*TRACKERS.values(), ByteTrack.__name__}
    plain = config.without(*tracker_keys) if tracker_keys else config
    if config.get("architecture") != ByteTrack.__name__:
        return plain
    _refuse_reid(config.value_at("ByteTrack.reid"), config.origin_at("ByteTrack.reid"))
    detector = config.value_at("ByteTrack.detector") or "YOLOX"
    plain = plain.without(*_MOT_KEYS).with_value(
        "architecture", detector, config.origin("architecture")
    )
    if config.get("metric") in ("MOT", "MCMOT", "KITTI"):
        plain = plain.without("metric")
    if config.get("det_weights") and not (
        config.get("weights") and config.is_overridden("weights")
    ):
        plain = plain.with_value("weights", config["det_weights"], config.origin("det_weights"))
    if reader := next(filter(config.get, ("TestMOTReader", "EvalMOTReader")), None):
        own = config[reader].with_overrides_of(config.get("TestReader") or Config())
        plain = plain.without("TestReader").with_frozen_value(
            "TestReader", own, config.origin(reader)
        )
    if names := config.value_at("TestMOTDataset.anno_path"):
        dataset = {"name": "ImageFolder", "anno_path": names}
        plain = plain.without("TestDataset").with_value(
            "TestDataset", dataset, config.origin("TestMOTDataset")
        )
    return plain


def tracker_blueprint(config: Config, choice: str | None) -> Blueprint[Tracker]:
    """The tracker that `choice` names, or else the config's, or else ByteTrack."""
    if choice is not None and choice not in TRACKERS:
        raise UserError(f"There is no tracker '{choice}'.{did_you_mean(choice, TRACKERS)}")
    stated = config.value_at("ByteTrack.tracker") or JDETracker.__name__
    blueprint = Workspace(config).blueprint(
        TRACKERS[choice] if choice else stated, config.origin_at("ByteTrack.tracker")
    )
    if not issubclass(blueprint.cls, Tracker):
        raise ConfigError(f"{blueprint.cls.__name__} is not a tracker.", where=blueprint.origin)
    for word, name in TRACKERS.items():
        if name != blueprint.cls.__name__ and config.is_overridden(name):
            message = f"{name} is not in use. Choose the tracker '{word}'."
            raise ConfigError(message, where=config.origin(name))
    return blueprint


def is_tracker_key(path: str) -> bool:
    return path.partition(".")[0] in TRACKERS.values()


def with_tracker_file(config: Config, file: Config) -> Config:
    """Add PaddleDetection's tracker_config.yml, whose `type` names one of its sections."""
    merged = config.merged(file.only(*TRACKERS.values())).with_overrides_of(config)
    if "type" not in file:
        return merged
    return merged.with_value("ByteTrack.tracker", file["type"], file.origin("type"))


def _refuse_reid(reid: object, where: object = None) -> None:
    if reid not in (None, "None"):
        raise ConfigError(
            f"ByteTrack.reid is {reid}, but tracking by appearance is not supported. Set it to "
            "None, to track by motion alone.",
            where=where,
        )
