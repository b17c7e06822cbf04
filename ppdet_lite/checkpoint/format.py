"""A checkpoint on disk: `NAME.pdparams`, `NAME.pdema` with EMA, and `NAME.pdresume`.

`NAME.pdresume` is three parts: a line with the format version and the SHA-256 of the rest, a line
of JSON (`Header`, with the other files' SHA-256), and a pickle of plain data and arrays.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from ppdet_lite.files import file_checksum, stream_checksum
from ppdet_lite.weights.description import private_paths
from ppdet_lite.weights.files import Weights, read_weights_file, write_weights
from ppdet_lite.weights.header import (
    FORMAT_VERSION,
    RAW_WEIGHTS,
    STATE,
    SUFFIXES,
    WEIGHTS,
    DamagedCheckpointError,
    Header,
    file_of,
    open_state,
    read_header,
    staged_file,
    verified_file,
)
from ppdet_lite.weights.pickles import load_pickle, write_pickle


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    weights: Weights  # those to evaluate and ship: the average, with EMA
    raw_weights: Weights | None  # those being trained, where they differ
    state: dict[str, Any]


def write_checkpoint(stem: Path, checkpoint: Checkpoint) -> None:
    """All files are staged first. Renaming the state file, which lists the others, commits."""
    try:
        checksums = {}
        for suffix, weights in (WEIGHTS, checkpoint.weights), (RAW_WEIGHTS, checkpoint.raw_weights):
            if weights is not None:
                with _staging(stem, suffix) as file:
                    write_weights(file, weights)
                checksums[suffix] = file_checksum(staged_file(stem, suffix))
        paths = checkpoint.header.paths or private_paths(checkpoint.weights.config)
        described = replace(checkpoint.header, checksums=checksums, paths=paths)
        header = json.dumps(asdict(described)).encode()
        write_pickle(buffer := io.BytesIO(), checkpoint.state)
        body = buffer.getbuffer()
        digest = hashlib.sha256(header + b"\n")
        digest.update(body)
        with _staging(stem, STATE) as file:
            file.write(f"ppdet_lite checkpoint {FORMAT_VERSION} {digest.hexdigest()}\n".encode())
            file.writelines((header, b"\n", body))
    except BaseException:
        for suffix in SUFFIXES:
            staged_file(stem, suffix).unlink(missing_ok=True)
        raise
    for suffix in (STATE, *checksums):
        staged_file(stem, suffix).replace(file_of(stem, suffix))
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
        staged = staged_file(stem, suffix)
        if staged.exists() and file_checksum(staged) == checksums.get(suffix):
            staged.replace(file_of(stem, suffix))
        staged.unlink(missing_ok=True)


def read_checkpoint(stem: Path) -> Checkpoint:
    with open_state(file_of(stem, STATE)) as (file, checksum):
        start = file.tell()
        if stream_checksum(file) != checksum:
            raise ValueError("its checksum does not match")
        file.seek(start)
        header = Header(**json.loads(file.readline()))
        state = load_pickle(file, file_of(stem, STATE))
    weights = {
        suffix: read_weights_file(verified_file(stem, suffix, checksum), header)
        for suffix, checksum in header.checksums.items()
    }
    return Checkpoint(header, weights[WEIGHTS], weights.get(RAW_WEIGHTS), state)


@contextmanager
def _staging(stem: Path, suffix: str) -> Iterator[BinaryIO]:
    with staged_file(stem, suffix).open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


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
