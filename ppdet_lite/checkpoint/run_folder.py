"""Create and lock a run's folder. Protect earlier runs, and the user's files, in it."""

from __future__ import annotations

import itertools
import logging
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ppdet_lite.checkpoint.format import Checkpoint
from ppdet_lite.checkpoint.records import (
    CONFIG_FILE,
    LOG_FILE,
    STEERING_FILE,
    WRITTEN_WHOLE,
    copy_record,
    is_ours,
    records_in,
    remove_staged_records,
    run_files,
)
from ppdet_lite.checkpoint.store import BEST, FINAL, CheckpointStore
from ppdet_lite.config import Config, dump_yaml
from ppdet_lite.config.values import leaves
from ppdet_lite.errors import CheckpointError
from ppdet_lite.logs import log_to_file
from ppdet_lite.outputs import RECORD_NAME, OutputError
from ppdet_lite.weights.description import redacted_config

logger = logging.getLogger(__name__)

DOWNLOADS = ".from_mirror"


class ResumePoint(NamedTuple):
    stem: Path
    checkpoint: Checkpoint
    is_newest: bool = False  # chosen by `-r auto`


@dataclass
class RunFolder:
    store: CheckpointStore
    config: Config
    run_id: str
    overwrite: bool
    to_write: Collection[str]  # the records that this run would replace
    lacks_checkpoint: bool = field(default=False, init=False)  # since it was made again
    _replaced: list[Path] = field(default_factory=list, init=False)

    @contextmanager
    def claimed(self, resume: ResumePoint | None, log_since: float) -> Iterator[None]:
        """Lock the folder, make room in it for this run, and keep the text log there."""
        folder = self.store.folder
        with self.store.locked():
            with self._writing():
                self._adopt_older_records(resume)
                self.store.set_damaged_aside()
                remove_staged_records(folder)
                if self._holds_another_run(resume):
                    self._replace_it()
                self._refuse_users_files(resume)
                if resume:
                    self._go_on_from(resume)
                if resume is None or not (folder / CONFIG_FILE).exists():
                    self._write_config()
            with log_to_file(folder / LOG_FILE, since=log_since):
                yield

    def confirm(self) -> None:
        """The run has taken a step, so its config is sound and what it replaces may go."""
        with suppress(OSError, OutputError):  # a full disk is reported by the next checkpoint
            self._write_config()
        for file in self._replaced:
            with suppress(OSError):
                file.unlink()
                file.parent.rmdir()  # with the last file, unless one of the user's is there

    def restore(self) -> None:
        """Make a moved or deleted folder again. A moved one's best model and records come along."""
        store, moved = self.store, self.store.locked_folder()
        if moved == store.folder:
            return
        self.lacks_checkpoint = True
        try:
            store.lock()
            if any(header.run_id != self.run_id for header in store.headers().values()):
                raise CheckpointError(f"{store.folder} holds another run.")
        except CheckpointError as error:
            beside = (Path(f"{store.folder}_{n}") for n in itertools.count(1))
            store.unlock()
            store.folder = moved or next(path for path in beside if not path.exists())
            store.lock()
            raise CheckpointError(
                f"The run's folder was moved or deleted, and cannot be made again. {error} The "
                f"work is saved in {store.folder}: go on with -r {store.folder} and "
                "-o save_dir=ANOTHER."
            ) from None
        with self._writing():
            if moved:
                self._bring_along(CheckpointStore(moved))
            self._write_config()
        fate = f"moved to {moved}" if moved else "deleted, with its best model"
        logger.warning(
            "%s was %s. It has been made again, and the run goes on.", store.folder, fate
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"Cannot write to {self.store.folder}: {error.strerror}. "
                "Make room, or set save_dir."
            ) from None

    def _write_config(self) -> None:
        """A config that the user has written or edited stays as it is."""
        path = self.store.folder / CONFIG_FILE
        if not path.exists() or is_ours(path):
            run_files().write(path, dump_yaml(redacted_config(self.config)).encode())

    def _adopt_older_records(self, resume: ResumePoint | None) -> None:
        """A run of format 1, or one copied without hidden files, has no list of what we wrote."""
        folder = self.store.folder
        if (folder / RECORD_NAME).exists() or not self.store.headers():
            return
        stored = resume.checkpoint.state.get("config", "").encode() if resume else None
        for record in records_in(folder):
            is_edited = record.name == CONFIG_FILE and (
                record.read_bytes() != stored if resume else self._is_source(record)
            )
            if record.name in WRITTEN_WHOLE and not is_edited:
                copy_record(record, folder)

    def _is_source(self, path: Path) -> bool:
        """Whether this run's config was read from that file."""
        sources = {origin.source for _, _, origin in leaves(self.config) if origin.line}
        return any(os.path.realpath(source) == os.path.realpath(path) for source in sources)

    def _refuse_users_files(self, resume: ResumePoint | None) -> None:
        for record in records_in(self.store.folder):
            if record.name not in self.to_write or is_ours(record):
                continue
            is_run_config = record.name == CONFIG_FILE and (
                self._is_source(record) or (resume and self.store.headers())
            )
            if not is_run_config:
                raise CheckpointError(
                    f"The run would replace {record}, which ppdet_lite did not write or which has "
                    "been edited. Move it, or pass -o save_dir=ANOTHER."
                )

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
        aside = store.set_aside(store.result_names(), "replaced")
        self._replaced = list(aside.iterdir())
        logger.info("The earlier run waits in %s until this one has a step done.", aside)
        for record in records_in(store.folder):
            if is_ours(record):
                self._replaced.append(record.replace(aside / record.name))
            elif record.name == STEERING_FILE or (
                record.name in self.to_write and not self._is_source(record)
            ):
                logger.warning(
                    "Your %s is kept as %s.", record, record.replace(aside / record.name)
                )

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
            for record in records_in(store.folder):
                copy_record(record, aside)
            logger.warning("Moved the checkpoints after step %d to %s.", header.step, aside)
        if not header.checksums:  # PaddleDetection's
            return
        if not is_home:
            self._bring_along(CheckpointStore(resume.stem.parent))
        if has_newer or not is_home:
            store.save(resume.stem.name if is_home else _own_name(resume), resume.checkpoint)
        shutil.rmtree(store.folder / DOWNLOADS, ignore_errors=True)

    def _bring_along(self, source: CheckpointStore) -> None:
        """A run that goes on in another folder keeps its best model and its records."""
        best, own = source.read_if_whole(BEST), self.store.headers().get(BEST)
        if best and best.header.run_id == self.run_id and (not own or own.step < best.header.step):
            self.store.save(BEST, best)
        for record in records_in(source.folder):
            here = self.store.folder / record.name
            if not here.exists() or is_ours(here):
                copy_record(record, self.store.folder)


def _own_name(resume: ResumePoint) -> str:
    return FINAL if resume.stem.name == FINAL else f"step_{resume.checkpoint.header.step}"
