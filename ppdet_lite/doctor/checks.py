"""The list of checks, and what one returns. Listing them does not import Paddle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Literal

from ppdet_lite.config import bundled_configs
from ppdet_lite.errors import UserError, did_you_mean

Device = Literal["gpu", "cpu"]

# A family is checked with its config that is named here, or else with its first.
SMALL_CONFIGS = {
    *("faster_rcnn_r34", "lcnet_cls", "picodet_xs_320", "ppyoloe_plus_s"),
    *("rtdetr_r18", "rtdetrv2_r18", "yolov3_mobilenet_v1"),
    *("ppyolo_tiny", "ssd_mobilenet_v1", "yolox_nano"),
}


@dataclass(frozen=True)
class Check:
    """`function(setup, *arguments)` returns an Outcome. It is named as `module:function`."""

    name: str
    function: str
    arguments: tuple[str, ...] = ()
    allows_tf32: bool = False


@dataclass(frozen=True)
class Setup:
    device: Device
    folder: Path  # temporary, and the check's own


@dataclass(frozen=True)
class Outcome:
    status: Literal["ok", "failed", "skipped"]
    detail: str
    images_per_second: float | None = None
    stops_checks: bool = False  # without Paddle or a usable GPU, all would fail alike


def family_configs() -> dict[str, str]:
    """One config's name for each folder of bundled models."""
    chosen = {}
    for family, files in groupby(bundled_configs().values(), key=lambda file: file.parent.name):
        names = [file.stem for file in files]
        chosen[family] = next((name for name in names if name in SMALL_CONFIGS), names[0])
    del chosen["demo"]
    return chosen


def all_checks() -> list[Check]:
    families = family_configs()
    small = families["picodet"]
    return [
        Check("wheel", "wheel:check_wheel", allows_tf32=True),
        *(
            Check(f"compare/{family}", "comparison:compare_with_cpu", (config,))
            for family, config in families.items()
        ),
        *(
            Check(f"amp/{family}", "training:train_with_amp", (config,), allows_tf32=True)
            for family, config in families.items()
        ),
        Check("blank", "comparison:run_on_blank_images", (*families.values(),), allows_tf32=True),
        Check("resume", "training:resume", (small,)),
        Check("export/paddle", "exports:run_export", (small, "paddle")),
        Check("export/onnx", "exports:run_export", (small, "onnx")),
        Check("ranks", "ranks:train_on_two_ranks", (small,), allows_tf32=True),
    ]


def select_checks(words: Sequence[str]) -> list[Check]:
    """The wheel's check, and those with one of `words` as their name or a part of it."""
    wheel, *others = checks = all_checks()
    names = {check: {check.name, *check.name.split("/")} for check in checks}
    valid = set().union(*names.values())
    for word in words:
        if word not in valid:
            raise UserError(f"--checks: there is no check '{word}'.{did_you_mean(word, valid)}")
    return [wheel, *(check for check in others if not words or names[check] & {*words})]
