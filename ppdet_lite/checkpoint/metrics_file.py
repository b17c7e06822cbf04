"""Read a run's `metrics.jsonl`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeGuard

from ppdet_lite.checkpoint.artifacts import METRICS_FILE

CLASS_AP_PREFIX = "class_ap/"
_MAX_INTEGER = 2**63


@dataclass(frozen=True)
class Row:
    """The values of a logged step or of an evaluation: one line of `metrics.jsonl`."""

    kind: Literal["train", "eval"]
    step: int
    epoch: int
    values: Mapping[str, float]


def read_rows(folder: Path) -> Iterator[Row]:
    """The rows of a run's `metrics.jsonl`, without any truncated or damaged line."""
    path = folder / METRICS_FILE
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            continue
        match row:
            case {"kind": "train" | "eval" as kind, "step": int(step), "epoch": int(epoch), **rest}:
                values = {str(key): one for key, one in rest.items() if _is_number(one)}
                if max(abs(step), abs(epoch)) < _MAX_INTEGER:
                    yield Row(kind, step, epoch, values)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < _MAX_INTEGER)
