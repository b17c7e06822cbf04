"""A checkpoint on disk: `NAME.pdparams`, `NAME.pdema` with EMA, and `NAME.pdresume`.

`NAME.pdresume` is three parts: a line with the format version and the SHA-256 of the rest, a line
of JSON (`Header`, with the other files' SHA-256), and a pickle of plain data and arrays.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

from ppdet_lite.checkpoint.pickles import load_pickle, write_pickle
from ppdet_lite.checkpoint.weights import Weights, read_weights, write_weights
from ppdet_lite.errors import CheckpointError
from ppdet_lite.files import PARTIAL_SUFFIX

FORMAT_VERSION = 1
WEIGHTS, RAW_WEIGHTS, STATE = ".pdparams", ".pdema", ".pdresume"
SUFFIXES = (STATE, WEIGHTS, RAW_WEIGHTS)
_FIRST_LINE = re.compile(rb"ppdet_lite checkpoint (\d+) ([0-9a-f]{64})\n")


class DamagedCheckpointError(CheckpointError):
    """A file is missing, cut short or changed. An older checkpoint may still serve."""


@dataclass(frozen=True)
class Header:
    """What can be known of a checkpoint without reading all of it."""

    run_id: str
    step: int
    seconds: float  # of training, over all of the run's resumes
    scores: dict[str, float] = field(default_factory=dict)  # if these weights were evaluated
    serial: int = 0  # counts up within a folder, so the newest is known without a clock
    checksums: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    weights: Weights  # those to evaluate and ship: the average, with EMA
    raw_weights: Weights | None  # those being trained, where they differ
    state: dict[str, Any]


def file_of(stem: Path, suffix: str) -> Path:
    """Not `with_suffix`, which would cut a name such as `lr0.01`."""
    return stem.with_name(stem.name + suffix)


def write_checkpoint(stem: Path, checkpoint: Checkpoint) -> None:
    """All files are staged first. Renaming the state file, which lists the others, commits."""
    try:
        checksums = {}
        for suffix, weights in (WEIGHTS, checkpoint.weights), (RAW_WEIGHTS, checkpoint.raw_weights):
            if weights is not None:
                with _staging(stem, suffix) as file:
                    write_weights(file, weights)
                checksums[suffix] = _checksum(_staged(stem, suffix))
        header = json.dumps(asdict(replace(checkpoint.header, checksums=checksums))).encode()
        write_pickle(buffer := io.BytesIO(), checkpoint.state)
        body = buffer.getbuffer()
        digest = hashlib.sha256(header + b"\n")
        digest.update(body)
        with _staging(stem, STATE) as file:
            file.write(f"ppdet_lite checkpoint {FORMAT_VERSION} {digest.hexdigest()}\n".encode())
            file.writelines((header, b"\n", body))
    except BaseException:
        for suffix in SUFFIXES:
            _staged(stem, suffix).unlink(missing_ok=True)
        raise
    for suffix in (STATE, *checksums):
        _staged(stem, suffix).replace(file_of(stem, suffix))
    if RAW_WEIGHTS not in checksums:
        file_of(stem, RAW_WEIGHTS).unlink(missing_ok=True)
    _sync_folder(stem.parent)


def finish_interrupted_write(stem: Path) -> None:
    """After a kill: move the staged files of a committed checkpoint into place, drop the rest."""
    try:
        checksums = read_header(stem).checksums
    except DamagedCheckpointError:
        checksums = {}
    for suffix in SUFFIXES:
        staged = _staged(stem, suffix)
        if staged.exists() and _checksum(staged) == checksums.get(suffix):
            staged.replace(file_of(stem, suffix))
        staged.unlink(missing_ok=True)


def read_header(stem: Path) -> Header:
    with _opened(file_of(stem, STATE)) as (file, _):
        return Header(**json.loads(file.readline()))


def parse_header(start: bytes, source: object) -> Header:
    """The header in the first bytes of a state file."""
    with _opened(Path(str(source)), start) as (file, _):
        return Header(**json.loads(file.readline()))


def read_checkpoint(stem: Path) -> Checkpoint:
    with _opened(file_of(stem, STATE)) as (file, checksum):
        start = file.tell()
        if _digest(file) != checksum:
            raise ValueError("its checksum does not match")
        file.seek(start)
        header = Header(**json.loads(file.readline()))
        state = load_pickle(file, file_of(stem, STATE))
    weights = {
        suffix: read_weights(_whole_file(stem, suffix, checksum))
        for suffix, checksum in header.checksums.items()
    }
    return Checkpoint(header, weights[WEIGHTS], weights.get(RAW_WEIGHTS), state)


@contextmanager
def _opened(path: Path, content: bytes | None = None) -> Iterator[tuple[BinaryIO, str]]:
    """The state file, past its first line, and the checksum that this line states."""
    try:
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            first_line = _FIRST_LINE.fullmatch(file.readline(200))
            if not first_line:
                raise ValueError("it does not begin as a checkpoint does")
            if int(first_line[1]) > FORMAT_VERSION:
                raise CheckpointError(
                    f"{path} has format {int(first_line[1])}, and this version reads up to "
                    f"{FORMAT_VERSION}. Upgrade ppdet_lite."
                )
            yield file, first_line[2].decode()
    except (OSError, ValueError, TypeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DamagedCheckpointError(f"{path} is damaged: {reason}.") from None


def _whole_file(stem: Path, suffix: str, checksum: str) -> Path:
    path = file_of(stem, suffix)
    for candidate in (path, _staged(stem, suffix)):
        if candidate.is_file() and _checksum(candidate) == checksum:
            return candidate
    fault = "damaged: its checksum does not match" if path.exists() else "missing"
    raise DamagedCheckpointError(f"{path} is {fault}.")


def _staged(stem: Path, suffix: str) -> Path:
    return file_of(stem, suffix + PARTIAL_SUFFIX)


@contextmanager
def _staging(stem: Path, suffix: str) -> Iterator[BinaryIO]:
    with _staged(stem, suffix).open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return _digest(file)


def _digest(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def _sync_folder(folder: Path) -> None:
    """Make the renames survive a power cut, before older checkpoints are removed."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:  # some network file systems cannot
            pass
        finally:
            os.close(descriptor)
