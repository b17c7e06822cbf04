"""`metrics.jsonl`: a line of JSON for each logged step and each evaluation."""

from __future__ import annotations

import json
import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.events import Event, Row
from ppdet_lite.engine.state import State

logger = logging.getLogger(__name__)

METRICS_FILE = "metrics.jsonl"


def read_rows(path: Path) -> Iterator[Row]:
    """The rows of a file, less any that a full disk cut short."""
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            values = json.loads(line)
        except ValueError:
            continue
        kind, step, epoch = (values.pop(key) for key in ("kind", "step", "epoch"))
        yield Row(kind, step, epoch, {k: v for k, v in values.items() if v is not None})


class MetricsFile(Callback):
    """On resume, drops the rows that came after the checkpoint, since they will come again."""

    def __init__(self) -> None:
        self._size = 0
        self._has_warned = False

    def on_train_begin(self, state: State) -> None:
        self._path = self.run.folder / METRICS_FILE
        self._path.touch()
        self._size = min(self._size, self._path.stat().st_size)
        os.truncate(self._path, self._size)

    def on_event(self, event: Event, state: State) -> None:
        if not isinstance(event, Row):
            return
        values = {k: float(v) if math.isfinite(v) else None for k, v in event.values.items()}
        row = {"kind": event.kind, "step": event.step, "epoch": event.epoch} | values
        try:
            with self._path.open("ab") as file:
                file.truncate(min(self._size, file.tell()))
                file.write(json.dumps(row).encode() + b"\n")
            self._size = self._path.stat().st_size
        except OSError as error:
            if not self._has_warned:
                logger.warning("Cannot write %s: %s.", self._path, error.strerror)
            self._has_warned = True

    def state_dict(self) -> dict[str, Any]:
        return {"size": self._size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._size = state["size"]
