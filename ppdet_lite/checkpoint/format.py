"""A checkpoint's files: `NAME.pdparams`, `NAME.pdema` (with EMA) and the state, `NAME.pdresume`.

The state file has three parts: a line with the format version and the SHA-256 of the rest, a line
of JSON (the `Header`, with the SHA-256 of the other files), and a pickle of plain data and arrays.
A checkpoint's `stem` is the path of its files without the suffix.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

from ppdet_lite.errors import CheckpointError
from ppdet_lite.files import PARTIAL_SUFFIX, file_checksum, stream_checksum, when_not_in_use
from ppdet_lite.weights import Weights, read_pdparams, write_pickle, write_weights
from ppdet_lite.weights.pdparams import WEIGHTS_SUFFIX
from ppdet_lite.weights.pickles import load_pickle
from ppdet_lite.weights.stored_config import private_paths

FORMAT_VERSION = 2
RAW_WEIGHTS_SUFFIX, STATE_SUFFIX = ".pdema", ".pdresume"
SUFFIXES = (STATE_SUFFIX, WEIGHTS_SUFFIX, RAW_WEIGHTS_SUFFIX)
_FIRST_LINE = re.compile(rb"ppdet_lite checkpoint (\d+) ([0-9a-f]{64})\n")


class DamagedCheckpointError(CheckpointError):
    """A file is missing, truncated or modified. An older checkpoint may still be usable."""


@dataclass(frozen=True)
class Header:
    """A checkpoint's metadata, which can be read without the rest."""

    run_id: str
    step: int
    seconds: float  # total training time, across resumes
    scores: dict[str, float] = field(default_factory=dict)  # if these weights were evaluated
    serial: int = 0  # increases with each save in a folder, so ordering needs no clock
    checksums: dict[str, str] = field(default_factory=dict)  # of the weights files, by suffix
    validates: bool | None = None  # whether the run selected a best model; None in format 1
    paths: dict[str, str] = field(default_factory=dict)  # the private paths that weights omit


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    weights: Weights  # for evaluation and export. With EMA, the EMA weights
    raw_weights: Weights | None  # with EMA, the weights that the optimizer updates
    state: dict[str, Any]


def add_suffix(stem: Path, suffix: str) -> Path:
    """Unlike `with_suffix`, this keeps all of a name such as `lr0.01`."""
    return Path(f"{stem}{suffix}")


def staged_file(stem: Path, suffix: str) -> Path:
    return add_suffix(stem, suffix + PARTIAL_SUFFIX)


def write_checkpoint(stem: Path, checkpoint: Checkpoint) -> None:
    """Write atomically: stage all files, then commit by renaming the state file first."""
    all_weights = {WEIGHTS_SUFFIX: checkpoint.weights, RAW_WEIGHTS_SUFFIX: checkpoint.raw_weights}
    try:
        checksums = {}
        for suffix, weights in all_weights.items():
            if weights is not None:
                with _stage(stem, suffix) as file:
                    write_weights(file, weights)
                checksums[suffix] = file_checksum(staged_file(stem, suffix))
        paths = checkpoint.header.paths or private_paths(checkpoint.weights.config)
        header = replace(checkpoint.header, checksums=checksums, paths=paths)
        body = io.BytesIO()
        body.write(json.dumps(asdict(header)).encode() + b"\n")
        write_pickle(body, checkpoint.state)
        checksum = hashlib.sha256(body.getbuffer()).hexdigest()
        with _stage(stem, STATE_SUFFIX) as file:
            file.write(f"ppdet_lite checkpoint {FORMAT_VERSION} {checksum}\n".encode())
            file.write(body.getbuffer())
    except BaseException:
        for suffix in SUFFIXES:
            staged_file(stem, suffix).unlink(missing_ok=True)
        raise
    for suffix in (STATE_SUFFIX, *checksums):
        when_not_in_use(staged_file(stem, suffix).replace, add_suffix(stem, suffix))
    if RAW_WEIGHTS_SUFFIX not in checksums:
        when_not_in_use(add_suffix(stem, RAW_WEIGHTS_SUFFIX).unlink, missing_ok=True)
    _sync_folder(stem.parent)


def finish_interrupted_write(stem: Path) -> None:
    """Move the staged files of a committed checkpoint into place, and delete any others."""
    checksums = {}
    with suppress(DamagedCheckpointError):
        checksums = read_header(stem).checksums
    for suffix in SUFFIXES:
        staged = staged_file(stem, suffix)
        if staged.exists() and file_checksum(staged) == checksums.get(suffix):
            staged.replace(add_suffix(stem, suffix))
        staged.unlink(missing_ok=True)


def read_checkpoint(stem: Path) -> Checkpoint:
    with _open_state(stem) as (file, checksum):
        start = file.tell()
        if stream_checksum(file) != checksum:
            raise ValueError("its checksum does not match")
        file.seek(start)
        header = _parse_header(file.readline())
        state = load_pickle(file, add_suffix(stem, STATE_SUFFIX))
    weights = {suffix: read_verified_weights(stem, suffix, header) for suffix in header.checksums}
    return Checkpoint(header, weights[WEIGHTS_SUFFIX], weights.get(RAW_WEIGHTS_SUFFIX), state)


def read_header(stem: Path, content: bytes | None = None) -> Header:
    """Read the header from the state file, or from `content`, the first bytes of that file."""
    with _open_state(stem, content) as (file, _):
        return _parse_header(file.readline())


def read_verified_weights(stem: Path, suffix: str, header: Header) -> Weights:
    """Read the weights that match the header. After an interrupted write they may be staged."""
    path = add_suffix(stem, suffix)
    for candidate in (path, staged_file(stem, suffix)):
        if candidate.is_file() and file_checksum(candidate) == header.checksums[suffix]:
            return read_pdparams(candidate, header.run_id, header.paths)
    problem = "damaged: its checksum does not match" if path.exists() else "missing"
    raise DamagedCheckpointError(f"{path} is {problem}.")


def _parse_header(line: bytes) -> Header:
    """A header is also used without its checksum, so its values are checked."""
    header = Header(**json.loads(line))
    texts = header.run_id, *header.checksums.values(), *header.paths.values()
    if not (
        all(isinstance(text, str) for text in texts)
        and all(isinstance(score, int | float) for score in header.scores.values())
        and all(0 <= number < 2**63 for number in (header.step, header.serial, header.seconds))
        and header.checksums.keys() in ({WEIGHTS_SUFFIX}, {WEIGHTS_SUFFIX, RAW_WEIGHTS_SUFFIX})
    ):
        raise ValueError("its header has a wrong value")
    return header


@contextmanager
def _open_state(stem: Path, content: bytes | None = None) -> Iterator[tuple[BinaryIO, str]]:
    """Yield the state file, positioned after its first line, and the checksum from that line."""
    path = add_suffix(stem, STATE_SUFFIX)
    try:
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            first_line = _FIRST_LINE.fullmatch(file.readline(200))
            if not first_line:
                raise ValueError("it has no checkpoint header")
            if int(first_line[1]) > FORMAT_VERSION:
                raise CheckpointError(
                    f"{path} has format {int(first_line[1])}, and this version reads up to "
                    f"{FORMAT_VERSION}. Upgrade ppdet_lite."
                )
            yield file, first_line[2].decode()
    except (OSError, AttributeError, ValueError, TypeError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DamagedCheckpointError(f"{path} is damaged: {reason}.") from None


@contextmanager
def _stage(stem: Path, suffix: str) -> Iterator[BinaryIO]:
    with staged_file(stem, suffix).open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    """Make the renames survive a power cut, before older checkpoints are removed."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(OSError):  # some network file systems cannot sync a folder
            os.fsync(descriptor)
        os.close(descriptor)
