"""List, save, read and remove the checkpoints in a run's folder, and lock that folder."""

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
    STATE_SUFFIX,
    SUFFIXES,
    Checkpoint,
    DamagedCheckpointError,
    Header,
    add_suffix,
    finish_interrupted_write,
    read_checkpoint,
    read_header,
    write_checkpoint,
)
from ppdet_lite.errors import CheckpointError, TrainingError
from ppdet_lite.files import PARTIAL_SUFFIX, when_not_in_use
from ppdet_lite.weights.pdparams import WEIGHTS_SUFFIX

logger = logging.getLogger(__name__)

BEST, FINAL = "best_model", "model_final"
_LOCK, _LOCK_OWNER = ".lock", ".lock_owner"


def is_periodic(name: str) -> bool:
    """`7` is the end of epoch 7, and `step_700` a checkpoint within an epoch."""
    return name.removeprefix("step_").isdigit()


def is_checkpoint_name(name: str) -> bool:
    """Whether training saves checkpoints under this name."""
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
        """Lock the folder and finish interrupted writes. The lock is freed if the process dies."""
        self.lock()
        try:
            staged = self._names(*(suffix + PARTIAL_SUFFIX for suffix in SUFFIXES))
            for name in filter(is_checkpoint_name, staged):
                finish_interrupted_write(self.folder / name)
            yield
        finally:
            self.unlock()

    def lock(self) -> None:
        """Create and lock the folder, releasing any earlier lock."""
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
        """The current path of the locked folder, which may have moved. None if it was deleted."""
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
        """The readable headers by checkpoint name, oldest first. Checksums are not verified."""
        found = {}
        for name in self._names(STATE_SUFFIX):
            with suppress(DamagedCheckpointError):
                found[name] = read_header(self.folder / name)
        return dict(sorted(found.items(), key=lambda item: item[1].serial))

    def weights_names(self) -> list[str]:
        """The names of all `.pdparams` files, including those that we did not write."""
        return self._names(WEIGHTS_SUFFIX)

    def checkpoint_names(self) -> list[str]:
        """The names of the existing checkpoints that a new run could overwrite."""
        return list(filter(is_checkpoint_name, self._names(*SUFFIXES)))

    def newest(self) -> tuple[Path, Checkpoint] | None:
        """The newest valid checkpoint. Damaged ones are logged and skipped."""
        headers = self.headers()
        unreadable = [name for name in self._names(STATE_SUFFIX) if name not in headers]
        for name in [*unreadable, *reversed(headers)]:
            if checkpoint := self.read_if_valid(name):
                return self.folder / name, checkpoint
        return None

    def read_if_valid(self, name: str) -> Checkpoint | None:
        if name in self.damaged or not add_suffix(self.folder / name, STATE_SUFFIX).exists():
            return None
        try:
            return read_checkpoint(self.folder / name)
        except DamagedCheckpointError as error:
            logger.warning("%s Skipping this checkpoint.", error)
            self.damaged.add(name)
            return None

    def set_damaged_aside(self) -> None:
        """Move damaged checkpoints instead of overwriting them: their weights may be usable."""
        if self.damaged:
            aside = self.set_aside(self.damaged, "damaged")
            logger.warning("Moved the damaged checkpoints to %s.", aside)
            self.damaged.clear()

    def set_aside(self, names: Iterable[str], prefix: str) -> Path:
        """Move checkpoints to a new sub-folder `PREFIX_N`, each one's state file first."""
        candidates = (self.folder / f"{prefix}_{n}" for n in itertools.count(1))
        aside = next(path for path in candidates if not path.exists())
        aside.mkdir()
        for file in [file for name in names for file in reversed(self.files(name))]:
            when_not_in_use(file.replace, aside / file.name)
        return aside

    def save(self, name: str, checkpoint: Checkpoint) -> None:
        for weights in filter(None, (checkpoint.weights, checkpoint.raw_weights)):
            for key, array in weights.arrays.items():
                if not np.isfinite(array).all():
                    raise TrainingError(
                        f"'{key}' is no longer finite, so '{name}' was not saved. Lower "
                        "LearningRate.base_lr and resume from the last checkpoint with -r auto."
                    )
        # A checkpoint from another folder keeps its serial, and counting continues from there.
        last = max([self._serial, *(header.serial for header in self.headers().values())])
        serial = self._serial = max(last + 1, checkpoint.header.serial)
        numbered = replace(checkpoint, header=replace(checkpoint.header, serial=serial))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if self.files(name) and not add_suffix(self.folder / name, STATE_SUFFIX).exists():
                aside = self.set_aside([name], "superseded")
                logger.warning("Moved the earlier %s, which is not this run's, to %s.", name, aside)
            write_checkpoint(self.folder / name, numbered)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise CheckpointError(
                f"Cannot save {self.folder / name}: {error.strerror}. Earlier checkpoints are "
                f"intact. {'Make room' if is_full else 'Fix that'}, then resume with -r auto."
            ) from None

    def files(self, name: str) -> list[Path]:
        """The files of one checkpoint, its state file last."""
        files = [add_suffix(self.folder / name, suffix) for suffix in reversed(SUFFIXES)]
        return [file for file in files if file.exists()]

    def remove(self, name: str) -> None:
        """Delete the state file first, so that an interruption leaves no incomplete checkpoint."""
        for file in reversed(self.files(name)):
            when_not_in_use(file.unlink)

    def _names(self, *suffixes: str) -> list[str]:
        files = os.listdir(self.folder) if os.path.isdir(self.folder) else []  # noqa: PTH112, PTH208
        return sorted({f.removesuffix(end) for f in files for end in suffixes if f.endswith(end)})


def _lock_owner(folder: Path) -> str:
    try:
        return (folder / _LOCK_OWNER).read_text(errors="replace")
    except OSError:
        return ""
