"""The events that callbacks receive in `on_event`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Row:
    """The values of a logged step or of an evaluation: one line of `metrics.jsonl`."""

    kind: Literal["train", "eval"]
    step: int
    epoch: int
    values: Mapping[str, float]


@dataclass(frozen=True)
class Picture:
    tag: str
    step: int
    image: NDArray[np.uint8]  # [H, W, 3], RGB


@dataclass(frozen=True)
class Saved:
    """A checkpoint has been written completely."""

    name: str
    files: tuple[Path, ...]


Event = Row | Picture | Saved
