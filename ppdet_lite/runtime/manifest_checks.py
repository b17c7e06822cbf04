"""Refuse a manifest that is malformed, of a later format, or of a model that we cannot run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppdet_lite.config import Config
from ppdet_lite.errors import ExportError
from ppdet_lite.runtime.nms import Suppression

FORMAT_VERSION = 2  # the highest that can be read

# PaddleDetection's architectures whose graphs do not output the usual rows of boxes.
_UNSUPPORTED = ("SOLOv2", "HRNet", "DeepSORT", "JDE", "FairMOT", "CenterTrack", "CLRNet", "S2ANet")


def parse_version(keys: Config, path: Path) -> int | None:
    stated = keys.get("format_version")
    if stated is None:
        return None
    number = re.fullmatch(r"\s*([1-9]\d{0,8})(\.0)?\s*", str(stated))
    if not number:
        raise ExportError(
            f"{path}: format_version must be a whole number from 1, not {stated!r}. Put back the "
            "number that the export wrote."
        )
    if int(number[1]) > FORMAT_VERSION:
        raise ExportError(
            f"{path} has format_version {number[1]}, and this ppdet_lite reads up to "
            f"{FORMAT_VERSION}. Upgrade ppdet_lite, or export again with this one."
        )
    return int(number[1])


def check_keys(keys: Config, path: Path) -> None:
    arch = keys.get("arch")
    if arch in _UNSUPPORTED:
        raise ExportError(f"{path}: the arch {arch} is not supported. Run it with PaddleDetection.")
    if arch is None and (name := paddlex_name(keys.get("Global"))):
        raise ExportError(f"{path}: {name} is not an object detector. Run it with PaddleX.")
    steps, ids = keys.get("Preprocess"), keys.get("category_ids")
    if not isinstance(steps, tuple) or not all(
        isinstance(step, Config) and isinstance(step.get("type"), str) for step in steps
    ):
        raise ExportError(f"{path}: Preprocess must be a list of steps, each with a 'type'.")
    names = keys.get("label_list")
    if isinstance(ids, tuple) and isinstance(names, tuple) and len(ids) != len(names):
        raise ExportError(
            f"{path} has {len(names)} names in label_list but {len(ids)} category_ids. "
            "Give one of each for every class."
        )


def check_stricter_nms(wanted: Suppression, in_graph: Suppression, path: Path) -> None:
    """After the graph's own NMS, only a higher threshold and a lower limit can take effect."""
    threshold = max(wanted.score_threshold, in_graph.score_threshold)
    possible = replace(in_graph, score_threshold=threshold)
    if in_graph.keep_top_k < 0 or 0 <= wanted.keep_top_k <= in_graph.keep_top_k:
        possible = replace(possible, keep_top_k=wanted.keep_top_k)
    if refused := vars(wanted).items() - vars(possible).items():
        key, value = min(refused)
        raise ExportError(
            f"{path}: NMS.{key} cannot be {value}, since the graph holds its own NMS, with "
            f"{vars(in_graph).get(key)}. Put that back, or export with --no-nms."
        )


def paddlex_name(section: Any) -> str:
    return str(section.get("model_name", "")) if isinstance(section, Mapping) else ""
