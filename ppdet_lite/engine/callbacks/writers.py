"""Write a run's events to `metrics.jsonl`, VisualDL and TensorBoard."""

from __future__ import annotations

import io
import json
import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import cv2

from ppdet_lite.checkpoint.artifacts import METRICS_FILE, TENSORBOARD_FILE, VISUALDL_FILE
from ppdet_lite.checkpoint.metrics_file import CLASS_AP_PREFIX, read_rows
from ppdet_lite.config import Config, dump_yaml
from ppdet_lite.config.settings import OPERATIONAL_KEYS
from ppdet_lite.engine.callbacks.base import Callback
from ppdet_lite.engine.events import Event, Picture, Row
from ppdet_lite.engine.state import State
from ppdet_lite.errors import ConfigError, import_extra
from ppdet_lite.files import expand_home
from ppdet_lite.paddle_api import load_visualdl
from ppdet_lite.weights.stored_config import redact_config

logger = logging.getLogger(__package__)


class Writer(Callback, ABC):
    """Appends each event to a file. A write error warns once and does not stop training.

    Checkpoints store the file's size. A resume discards the later records, since those steps rerun.
    """

    _size = 0
    _has_warned = False

    @abstractmethod
    def path(self) -> Path: ...

    @abstractmethod
    def encode(self, event: Row | Picture) -> bytes: ...

    def header(self) -> bytes:
        return b""

    def restart(self, step: int) -> bytes:
        """A record that tells readers to drop their data from this step on."""
        return b""

    def discard(self, start: int) -> int:
        """Discard the records from this offset on. Returns the file's new size."""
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
            records = [self.header(), *map(self.encode, earlier)]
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
                start = file.truncate(min(self._size, file.tell()))  # drops a partial record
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
    """A log of length-prefixed protobuf records.

    A running dashboard continues from the offset that it has reached, so the file must not shrink.
    Discarded records are overwritten with blank ones of the same length.
    """

    HAS_CHECKSUMS: ClassVar[bool]

    @abstractmethod
    def blank(self) -> Any:
        """A record that the dashboard ignores."""

    def frame(self, record: Any, padding: int = 0) -> bytes:
        """Serialise a record. VisualDL's writer also knows TensorBoard's format, TFRecord."""
        from visualdl.writer.record_writer import RecordWriter

        writer = RecordWriter(buffer := io.BytesIO())
        write = writer.write_crc if self.HAS_CHECKSUMS else writer.write
        write(record.SerializeToString() + _padding(padding))
        return buffer.getvalue()

    def discard(self, start: int) -> int:
        size, blank = self.path().stat().st_size, self.blank()
        overhead = len(self.frame(blank)) - blank.ByteSize()
        with self.path().open("r+b") as file:
            file.seek(start)
            while len(prefix := file.read(8)) == 8:
                length = int.from_bytes(prefix, "little")
                if length < blank.ByteSize() + 2 or start + length + overhead > size:
                    break  # truncated when the process was killed
                file.seek(start)
                start += file.write(self.frame(blank, padding=length - blank.ByteSize()))
            return file.truncate(start)


def _padding(size: int) -> bytes:
    """Bytes that protobuf readers skip: the unused field 15, set to zero in 2 or 3 bytes."""
    pairs, odd = divmod(size, 2)
    return b"\x78\x80\x00" * odd + b"\x78\x00" * (pairs - odd)


class VisualDL(Dashboard):
    HAS_CHECKSUMS = False

    def __init__(self, log_dir: str | None = None) -> None:
        load_visualdl()
        from visualdl.component import base_component

        self._records = base_component
        self._log_dir = log_dir
        self._started = _milliseconds()

    def path(self) -> Path:
        if self._log_dir is None:
            return self.run.folder / VISUALDL_FILE
        # Runs may share this folder. VisualDL shows the file whose name sorts last.
        return expand_home(self._log_dir) / f"vdlrecords.{self._started}.log"

    def header(self) -> bytes:
        metrics = ["train/loss", f"eval/{self.run.best_metric}"]
        values = _hyperparameters(redact_config(self.run.config))
        return self.frame(self._records.hparam("run", values, metrics, _milliseconds()))

    def encode(self, event: Row | Picture) -> bytes:
        records, now = self._records, _milliseconds()
        if isinstance(event, Picture):
            record = records.Record()
            value = record.values.add(id=event.step, tag=event.tag, timestamp=now)
            value.image.encoded_image_string = _jpeg(event)
            return self.frame(record)
        # VisualDL refuses a tag that contains a percent sign.
        scalars = [
            (tag.replace("%", "\N{FULLWIDTH PERCENT SIGN}"), v) for tag, v in _scalars(event)
        ]
        return b"".join(self.frame(records.scalar(tag, v, event.step, now)) for tag, v in scalars)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"began": self._started}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._started = state["began"]

    def blank(self) -> Any:
        record = self._records.Record()
        record.values.add(tag="blank").meta_data.SetInParent()
        return record


class TensorBoard(Dashboard):
    HAS_CHECKSUMS = True

    def __init__(self) -> None:
        load_visualdl()
        self._events = import_extra("tensorboardX.proto.event_pb2", "tensorboard")

    def path(self) -> Path:
        return self.run.folder / TENSORBOARD_FILE

    def header(self) -> bytes:
        from tensorboardX.summary import text

        lines = dump_yaml(redact_config(self.run.config)).splitlines()
        config = "".join(f"    {line}\n" for line in lines)
        version = self._event(file_version="brain.Event:2")
        summary = self._event(summary=text("config", config))
        return self.frame(version) + self.restart(0) + self.frame(summary)

    def encode(self, event: Row | Picture) -> bytes:
        record = self._event(step=event.step)
        if isinstance(event, Picture):
            image = record.summary.value.add(tag=event.tag).image
            image.height, image.width, image.colorspace = event.image.shape
            image.encoded_image_string = _jpeg(event)
        else:
            for tag, value in _scalars(event):
                record.summary.value.add(tag=tag, simple_value=value)
        return self.frame(record)

    def restart(self, step: int) -> bytes:
        start = self._events.SessionLog(status=self._events.SessionLog.START)
        return self.frame(self._event(step=step, session_log=start))

    def blank(self) -> Any:
        return self._event()

    def _event(self, **fields: Any) -> Any:
        return self._events.Event(wall_time=time.time(), **fields)


def _scalars(row: Row) -> Iterator[tuple[str, float]]:
    """Tags and values. Both dashboards group charts by the part of a tag before its first slash."""
    for name, value in row.values.items():
        if math.isfinite(value):
            yield name if name.startswith(CLASS_AP_PREFIX) else f"{row.kind}/{name}", value


def _hyperparameters(config: Config) -> dict[str, Any]:
    """Keys use slashes, since VisualDL's table leaves a column blank if its name has a dot."""
    return {
        path.replace(".", "/"): value
        if type(value) in (int, float, str)
        else dump_yaml(value, one_line=True)
        for path, value, _ in config.without(*OPERATIONAL_KEYS).leaves()
    }


def _jpeg(picture: Picture) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(picture.image, cv2.COLOR_RGB2BGR))[1].tobytes()


def _milliseconds() -> int:
    return round(1000 * time.time())
