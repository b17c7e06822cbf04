"""Files that record a run's events: `metrics.jsonl`, and VisualDL's and TensorBoard's logs."""

from __future__ import annotations

import io
import json
import logging
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2

from ppdet_lite.checkpoint.records import METRICS_FILE, TENSORBOARD_FILE, VISUALDL_FILE
from ppdet_lite.config import Config, dump_yaml
from ppdet_lite.config.settings import OPERATIONAL_KEYS
from ppdet_lite.config.values import leaves
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.callbacks.reporter import CLASS_AP_PREFIX
from ppdet_lite.engine.events import Event, Picture, Row
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError, import_extra
from ppdet_lite.paddle_api import load_visualdl
from ppdet_lite.weights.description import redacted_config

logger = logging.getLogger(__package__)


def read_rows(folder: Path) -> Iterator[Row]:
    """The rows of a run's `metrics.jsonl`, less any that was cut short."""
    path = folder / METRICS_FILE
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            values = json.loads(line)
        except ValueError:
            continue
        kind, step, epoch = (values.pop(key) for key in ("kind", "step", "epoch"))
        yield Row(kind, step, epoch, {k: v for k, v in values.items() if v is not None})


class Writer(Callback):
    """Appends each event to a file. A failure to write warns once and stops nothing.

    A checkpoint holds the file's size, and a resume discards what came after: it will come again.
    """

    def __init__(self) -> None:
        self._size = 0
        self._has_warned = False

    def path(self) -> Path:
        raise NotImplementedError

    def encode(self, event: Row | Picture) -> bytes:
        raise NotImplementedError

    def opening(self) -> bytes:
        return b""

    def restart(self, step: int) -> bytes:
        """What tells a reader to forget what it has from this step on."""
        return b""

    def discard(self, start: int) -> int:
        """Discard the records from this offset on. Returns the file's size."""
        os.truncate(self.path(), start)
        return start

    def on_train_begin(self, state: State) -> None:
        path = self.path()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another.") from None
        kept = self._size if self._size <= path.stat().st_size else 0
        if kept:
            records = [self.restart(state.step + 1)]
        else:
            earlier = [row for row in read_rows(self.run.folder) if 0 < row.step <= state.step]
            records = [self.opening(), *map(self.encode, earlier)]
        self._size = self.discard(kept)
        self._append(b"".join(records))

    def on_event(self, event: Event, state: State) -> None:
        if isinstance(event, Row | Picture) and (encoded := self.encode(event)):
            self._append(encoded)

    def state_dict(self) -> dict[str, Any]:
        return {"size": self._size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._size = state["size"]

    def _append(self, data: bytes) -> None:
        try:
            with self.path().open("ab") as file:
                start = file.truncate(min(self._size, file.tell()))  # drops half a record
                file.write(data)
            self._size = start + len(data)
        except OSError as error:
            if not self._has_warned:
                logger.warning("Cannot write %s: %s.", self.path(), error.strerror)
            self._has_warned = True


class MetricsFile(Writer):
    def path(self) -> Path:
        return self.run.folder / METRICS_FILE

    def encode(self, event: Row | Picture) -> bytes:
        if isinstance(event, Picture):
            return b""
        values = {k: float(v) if math.isfinite(v) else None for k, v in event.values.items()}
        row = {"kind": event.kind, "step": event.step, "epoch": event.epoch} | values
        return json.dumps(row).encode() + b"\n"


class Dashboard(Writer):
    """A log of protobuf records, each after its length.

    A running dashboard reads on from the offset that it has reached, so the file must not shrink.
    Discarded records are overwritten with blank ones of the same length.
    """

    FRAME_BYTES: int

    def __init__(self) -> None:
        super().__init__()
        load_visualdl()

    def blank(self) -> bytes:
        """A record that the dashboard shows nothing of."""
        raise NotImplementedError

    def frame(self, record: bytes) -> bytes:
        raise NotImplementedError

    def discard(self, start: int) -> int:
        size, blank = self.path().stat().st_size, self.blank()
        with self.path().open("r+b") as file:
            file.seek(start)
            while len(header := file.read(8)) == 8:
                length = int.from_bytes(header, "little")
                if length < len(blank) + 2 or start + length + self.FRAME_BYTES > size:
                    break  # cut short by a kill
                file.seek(start)
                start += file.write(self.frame(blank + _padding(length - len(blank))))
            return file.truncate(start)


def _padding(size: int) -> bytes:
    """Protobuf that readers skip: zeros of 2 or 3 bytes in field 15, which neither record has."""
    pairs, odd = divmod(size, 2)
    return b"\x78\x80\x00" * odd + b"\x78\x00" * (pairs - odd)


class VisualDL(Dashboard):
    FRAME_BYTES = 8

    def __init__(self, log_dir: str | None = None) -> None:
        super().__init__()
        from visualdl.component import base_component

        self._records = base_component
        self._log_dir = log_dir
        self._began = _milliseconds()

    def path(self) -> Path:
        if self._log_dir is None:
            return self.run.folder / VISUALDL_FILE
        # Runs may share this folder. VisualDL shows the file whose name sorts last.
        return Path(self._log_dir).expanduser() / f"vdlrecords.{self._began}.log"

    def opening(self) -> bytes:
        metrics = ["train/loss", f"eval/{self.run.settings.snapshots.best_metric}"]
        values = _hyperparameters(redacted_config(self.run.config))
        return self._framed(self._records.hparam("run", values, metrics, _milliseconds()))

    def encode(self, event: Row | Picture) -> bytes:
        records, now = self._records, _milliseconds()
        if isinstance(event, Picture):
            record = records.Record()
            value = record.values.add(id=event.step, tag=event.tag, timestamp=now)
            value.image.encoded_image_string = _jpeg(event)
            return self._framed(record)
        return b"".join(
            self._framed(
                records.scalar(tag.replace("%", "\N{FULLWIDTH PERCENT SIGN}"), v, event.step, now)
            )
            for tag, v in _scalars(event)
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"began": self._began}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._began = state["began"]

    def blank(self) -> bytes:
        record = self._records.Record()
        record.values.add(tag="blank").meta_data.SetInParent()
        return record.SerializeToString()

    def frame(self, record: bytes) -> bytes:
        from visualdl.writer.record_writer import RecordWriter

        RecordWriter(buffer := io.BytesIO()).write(record)
        return buffer.getvalue()

    def _framed(self, record: Any) -> bytes:
        return self.frame(record.SerializeToString())


class TensorBoard(Dashboard):
    FRAME_BYTES = 16

    def __init__(self) -> None:
        super().__init__()
        self._events = import_extra("tensorboardX.proto.event_pb2", "tensorboard")

    def path(self) -> Path:
        return self.run.folder / TENSORBOARD_FILE

    def opening(self) -> bytes:
        from tensorboardX.summary import text

        lines = dump_yaml(redacted_config(self.run.config)).splitlines()
        config = "".join(f"    {line}\n" for line in lines)
        version = self._events.Event(file_version="brain.Event:2")
        summary = self._events.Event(summary=text("config", config))
        return self._framed(version) + self.restart(0) + self._framed(summary)

    def encode(self, event: Row | Picture) -> bytes:
        record = self._events.Event(step=event.step)
        if isinstance(event, Picture):
            image = record.summary.value.add(tag=event.tag).image
            image.height, image.width, image.colorspace = event.image.shape
            image.encoded_image_string = _jpeg(event)
        else:
            for tag, value in _scalars(event):
                record.summary.value.add(tag=tag, simple_value=value)
        return self._framed(record)

    def restart(self, step: int) -> bytes:
        start = self._events.SessionLog(status=self._events.SessionLog.START)
        return self._framed(self._events.Event(step=step, session_log=start))

    def blank(self) -> bytes:
        return self._events.Event(wall_time=time.time()).SerializeToString()

    def frame(self, record: bytes) -> bytes:
        from visualdl.writer.record_writer import RecordWriter  # TFRecord's framing, to any file

        RecordWriter(buffer := io.BytesIO()).write_crc(record)
        return buffer.getvalue()

    def _framed(self, record: Any) -> bytes:
        record.wall_time = time.time()
        return self.frame(record.SerializeToString())


def _scalars(row: Row) -> Iterator[tuple[str, float]]:
    """Both dashboards group their charts by what a tag has before its first slash."""
    for name, value in row.values.items():
        if math.isfinite(value):
            yield name if name.startswith(CLASS_AP_PREFIX) else f"{row.kind}/{name}", value


def _hyperparameters(config: Config) -> dict[str, Any]:
    """With slashes, since VisualDL's table leaves a column blank if its name has a dot."""
    return {
        path.replace(".", "/"): value
        if type(value) in (int, float, str)
        else dump_yaml(value, one_line=True)
        for path, value, _ in leaves(config.without(*OPERATIONAL_KEYS))
    }


def _jpeg(picture: Picture) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(picture.image, cv2.COLOR_RGB2BGR))[1].tobytes()


def _milliseconds() -> int:
    return round(1000 * time.time())
