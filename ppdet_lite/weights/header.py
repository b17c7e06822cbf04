"""The head of a checkpoint's `.pdresume` file, which describes the checkpoint and its files."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from ppdet_lite.errors import CheckpointError
from ppdet_lite.files import PARTIAL_SUFFIX, file_checksum

FORMAT_VERSION = 2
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
    validates: bool | None = None  # whether the run was choosing a best model; format 1 omits it
    paths: dict[str, str] = field(default_factory=dict)  # by config key; the weights omit them


def file_of(stem: Path, suffix: str) -> Path:
    """Not `with_suffix`, which would cut a name such as `lr0.01`."""
    return stem.with_name(stem.name + suffix)


def read_header(stem: Path) -> Header:
    with open_state(file_of(stem, STATE)) as (file, _):
        return Header(**json.loads(file.readline()))


def parse_header(start: bytes, source: object) -> Header:
    """The header in the first bytes of a state file."""
    with open_state(Path(str(source)), start) as (file, _):
        return Header(**json.loads(file.readline()))


@contextmanager
def open_state(path: Path, content: bytes | None = None) -> Iterator[tuple[BinaryIO, str]]:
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


def verified_file(stem: Path, suffix: str, checksum: str) -> Path:
    path = file_of(stem, suffix)
    for candidate in (path, staged_file(stem, suffix)):
        if candidate.is_file() and file_checksum(candidate) == checksum:
            return candidate
    fault = "damaged: its checksum does not match" if path.exists() else "missing"
    raise DamagedCheckpointError(f"{path} is {fault}.")


def staged_file(stem: Path, suffix: str) -> Path:
    return file_of(stem, suffix + PARTIAL_SUFFIX)
