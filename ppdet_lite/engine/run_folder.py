"""Taking a folder for a run without harming what is there."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ppdet_lite.checkpoint.format import Checkpoint
from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore
from ppdet_lite.config import Config, dump_yaml
from ppdet_lite.errors import CheckpointError
from ppdet_lite.files import PARTIAL_SUFFIX, write_whole
from ppdet_lite.logs import log_to_file
from ppdet_lite.metrics.report import REPORT_FILES

logger = logging.getLogger(__name__)

RECORD_FILES = (
    CONFIG_FILE := "config.yml",
    LOG_FILE := "train.log",
    METRICS_FILE := "metrics.jsonl",
    CURVES_FILE := "results.png",
    STEERING_FILE := "steer.yml",
    VISUALDL_FILE := "vdlrecords.0.log",
    TENSORBOARD_FILE := "events.out.tfevents.0",
    *REPORT_FILES,
)
"""What a run's folder holds besides its checkpoints."""
DOWNLOADS = ".from_mirror"


class ResumePoint(NamedTuple):
    stem: Path
    checkpoint: Checkpoint
    is_newest: bool = False  # chosen by `-r auto`


@dataclass
class RunFolder:
    store: CheckpointStore
    config: Config
    overwrite: bool
    _replaced: Path | None = field(default=None, init=False)

    @contextmanager
    def claimed(self, resume: ResumePoint | None, log_since: float) -> Iterator[None]:
        """Lock the folder, make room in it for this run, and keep the text log there."""
        folder = self.store.folder
        with self.store.locked():
            try:
                self.store.set_damaged_aside()
                for leftover in folder.glob(f"*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
                if self._holds_another_run(resume):
                    self._replace_it()
                if resume:
                    self._go_on_from(resume)
                if resume is None or not (folder / CONFIG_FILE).exists():
                    self._write_config()
            except OSError as error:
                raise CheckpointError(
                    f"Cannot write to {folder}: {error.strerror}. Make room, or set save_dir."
                ) from None
            with log_to_file(folder / LOG_FILE, since=log_since):
                yield

    def confirm(self) -> None:
        """The run has taken a step, so its config is sound and what it replaces may go."""
        with suppress(OSError):  # a full disk is reported by the checkpoint that meets it
            self._write_config()
        if self._replaced:
            shutil.rmtree(self._replaced, ignore_errors=True)

    def _write_config(self) -> None:
        with write_whole(self.store.folder / CONFIG_FILE) as file:
            file.write(dump_yaml(self.config).encode())

    def _is_home_of(self, resume: ResumePoint) -> bool:
        return resume.stem.parent.resolve() == self.store.folder.resolve()

    def _holds_another_run(self, resume: ResumePoint | None) -> bool:
        if not self.store.result_names() or (resume and self._is_home_of(resume)):
            return False
        runs = {header.run_id for header in self.store.headers().values()}
        return resume is None or runs != {resume.checkpoint.header.run_id}

    def _replace_it(self) -> None:
        store = self.store
        if not self.overwrite:
            way = "auto" if store.headers() else store.folder / "EPOCH"
            raise CheckpointError(
                f"{store.folder} holds the results of an earlier run. Go on with it (-r {way}), "
                "replace it (--overwrite), or keep both (-o save_dir=ANOTHER)."
            )
        self._replaced = store.set_aside(store.result_names(), "replaced")
        for record in _records_in(store.folder):
            record.replace(self._replaced / record.name)
        logger.info("The earlier run waits in %s until this one has a step done.", self._replaced)

    def _go_on_from(self, resume: ResumePoint) -> None:
        """Afterwards the resume point is the newest checkpoint here, and no work is lost."""
        store, header, is_home = self.store, resume.checkpoint.header, self._is_home_of(resume)
        own = store.headers()
        has_newer = is_home and any(one.serial > header.serial for one in own.values())
        if has_newer and resume.is_newest:
            raise CheckpointError(
                f"Another process saved to {store.folder} while this one began. Run it again."
            )
        if later := [name for name, one in own.items() if one.step > header.step and name != BEST]:
            aside = store.set_aside(later, "superseded")
            for record in _records_in(store.folder):
                shutil.copyfile(record, aside / record.name)
            logger.warning("Moved the checkpoints after step %d to %s.", header.step, aside)
        if not header.checksums:  # PaddleDetection's
            return
        if not is_home:
            self._bring_along(CheckpointStore(resume.stem.parent), header.run_id)
        if has_newer or not is_home:
            store.save(resume.stem.name if is_home else _own_name(resume), resume.checkpoint)
        shutil.rmtree(store.folder / DOWNLOADS, ignore_errors=True)

    def _bring_along(self, source: CheckpointStore, run_id: str) -> None:
        """A run that goes on in another folder keeps its best model and its records."""
        best, own = source.read_if_whole(BEST), self.store.headers().get(BEST)
        if best and best.header.run_id == run_id and (not own or own.step < best.header.step):
            self.store.save(BEST, best)
        for record in _records_in(source.folder):
            shutil.copyfile(record, self.store.folder / record.name)


def _records_in(folder: Path) -> list[Path]:
    return [folder / name for name in RECORD_FILES if (folder / name).is_file()]


def _own_name(resume: ResumePoint) -> str:
    return FINAL if resume.stem.name == FINAL else f"step_{resume.checkpoint.header.step}"
