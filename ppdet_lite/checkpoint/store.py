"""The checkpoints of one run's folder."""

from __future__ import annotations

import errno
import itertools
import logging
import os
import secrets
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np
import psutil

from ppdet_lite.checkpoint.format import (
    STATE,
    SUFFIXES,
    WEIGHTS,
    Checkpoint,
    DamagedCheckpointError,
    Header,
    file_of,
    finish_interrupted_write,
    read_checkpoint,
    read_header,
    write_checkpoint,
)
from ppdet_lite.errors import CheckpointError, TrainingError
from ppdet_lite.files import PARTIAL_SUFFIX

logger = logging.getLogger(__name__)

BEST, FINAL = "best_model", "model_final"
_LOCK, _LOCK_OWNER = ".lock", ".lock_owner"


def is_periodic(name: str) -> bool:
    """`7` is the end of epoch 7, and `step_700` a snapshot in mid-epoch."""
    return name.removeprefix("step_").isdigit()


def _is_result(name: str) -> bool:
    return name in (BEST, FINAL) or is_periodic(name)


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged: set[str] = set()
        self._lock: filelock.BaseFileLock | None = None
        self._owner = ""
        self._serial = 0

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The lock ends with the process, however that ends."""
        self.lock()
        try:
            staged = self._names(*(suffix + PARTIAL_SUFFIX for suffix in SUFFIXES))
            for name in filter(_is_result, staged):
                finish_interrupted_write(self.folder / name)
            yield
        finally:
            self.unlock()

    def lock(self) -> None:
        """Make the folder and lock it, in place of any folder that was locked before."""
        self.unlock()
        self._lock = filelock.FileLock(self.folder / _LOCK, timeout=2)
        process = f"process {os.getpid()} on {socket.gethostname()}"
        self._owner = f"{process}\n{secrets.token_hex(8)}\n"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            (self.folder / _LOCK_OWNER).write_text(self._owner)
        except filelock.Timeout:
            owner = _lock_owner(self.folder).partition("\n")[0] or "an unknown process"
            raise CheckpointError(
                f"Another run is using {self.folder}: {owner}. Stop it, or set another save_dir."
            ) from None
        except OSError as error:
            self._lock.release()
            raise CheckpointError(
                f"Cannot write to {self.folder}: {error.strerror}. Set another save_dir."
            ) from None

    def locked_folder(self) -> Path | None:
        """Where the folder that was locked is now. None if it has been deleted."""
        if _lock_owner(self.folder) == self._owner:
            return self.folder
        paths = [Path(file.path) for file in psutil.Process().open_files()]
        folders = [path.parent for path in paths if path.name == _LOCK]
        return next((folder for folder in folders if _lock_owner(folder) == self._owner), None)

    def unlock(self) -> None:
        if self._lock and self._lock.is_locked:
            if folder := self.locked_folder():
                with suppress(OSError):
                    (folder / _LOCK_OWNER).unlink()
            self._lock.release()

    def headers(self) -> dict[str, Header]:
        """Each checkpoint that looks whole from its header, oldest first."""
        found = {}
        for name in self._names(STATE):
            with suppress(DamagedCheckpointError):
                found[name] = read_header(self.folder / name)
        return dict(sorted(found.items(), key=lambda item: item[1].serial))

    def weights_names(self) -> list[str]:
        """The names of all weights here, whoever wrote them."""
        return self._names(WEIGHTS)

    def result_names(self) -> list[str]:
        """Those names here that a run would write."""
        return [n for n in self._names(*SUFFIXES) if _is_result(n)]

    def newest(self) -> tuple[Path, Checkpoint] | None:
        """The newest whole checkpoint. Damaged ones are named and passed over."""
        headers = self.headers()
        unreadable = [name for name in self._names(STATE) if name not in headers]
        for name in [*unreadable, *reversed(headers)]:
            if checkpoint := self.read_if_whole(name):
                return self.folder / name, checkpoint
        return None

    def read_if_whole(self, name: str) -> Checkpoint | None:
        if name in self.damaged or not file_of(self.folder / name, STATE).exists():
            return None
        try:
            return read_checkpoint(self.folder / name)
        except DamagedCheckpointError as error:
            logger.warning("%s Passing over this checkpoint.", error)
            self.damaged.add(name)
            return None

    def set_damaged_aside(self) -> None:
        """Their weights may still be good, so they are moved, not overwritten."""
        if not self.damaged:
            return
        logger.warning(
            "Moved the damaged checkpoints to %s.", self.set_aside(self.damaged, "damaged")
        )
        self.damaged.clear()

    def set_aside(self, names: Iterable[str], why: str) -> Path:
        """Move checkpoints to a new sub-folder, each one's state file first."""
        aside = next(
            path for n in itertools.count(1) if not (path := self.folder / f"{why}_{n}").exists()
        )
        aside.mkdir()
        for file in [file for name in names for file in reversed(self.files(name))]:
            file.replace(aside / file.name)
        return aside

    def save(self, name: str, checkpoint: Checkpoint) -> None:
        for weights in filter(None, (checkpoint.weights, checkpoint.raw_weights)):
            for key, array in weights.arrays.items():
                if not np.isfinite(array).all():
                    raise TrainingError(
                        f"'{key}' is no longer finite, so '{name}' was not saved. Lower "
                        "LearningRate.base_lr and go on from the last checkpoint with -r auto."
                    )
        # A checkpoint from another folder keeps its number, and the count goes on from there.
        last = max([self._serial, *(header.serial for header in self.headers().values())])
        serial = self._serial = max(last + 1, checkpoint.header.serial)
        numbered = replace(checkpoint, header=replace(checkpoint.header, serial=serial))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if self.files(name) and not file_of(self.folder / name, STATE).exists():
                aside = self.set_aside([name], "superseded")
                logger.warning("Moved the earlier %s, which is not this run's, to %s.", name, aside)
            write_checkpoint(self.folder / name, numbered)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise CheckpointError(
                f"Cannot save {self.folder / name}: {error.strerror}. Earlier checkpoints are "
                f"whole. {'Make room' if is_full else 'Fix that'}, then go on with -r auto."
            ) from None

    def files(self, name: str) -> list[Path]:
        """The files of one checkpoint, its state file last."""
        files = [file_of(self.folder / name, suffix) for suffix in reversed(SUFFIXES)]
        return [file for file in files if file.exists()]

    def remove(self, name: str) -> None:
        """The state file goes first, so that a kill leaves no checkpoint with files missing."""
        for file in reversed(self.files(name)):
            file.unlink()

    def _names(self, *suffixes: str) -> list[str]:
        files = [file.name for file in self.folder.iterdir()] if self.folder.is_dir() else []
        return sorted({f.removesuffix(end) for f in files for end in suffixes if f.endswith(end)})


def _lock_owner(folder: Path) -> str:
    try:
        return (folder / _LOCK_OWNER).read_text(errors="replace")
    except OSError:
        return ""
