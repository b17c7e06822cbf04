"""What is tracked: a video or a file of detections, or MOTChallenge's folders of those."""

from __future__ import annotations

import configparser
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppdet_lite.config import Config
from ppdet_lite.errors import DataError
from ppdet_lite.files import expand_home, read_text

_MARKERS = ("seqinfo.ini", "img1", "det")


@dataclass(frozen=True)
class Sequence:
    frames: Any = None  # whatever `open_video` takes
    detections: Path | None = None
    truth: Path | None = None
    frame_rate: float | None = None
    name: str = ""  # of its folder among the results


def find_sequences(root: Path, frame_rate: float | None, *, with_model: bool) -> list[Sequence]:
    """The sequence in `root`, or those in its sub-folders. A model reads the frames."""
    folders = [root] if _is_sequence(root) else sorted(filter(_is_sequence, root.glob("*")))
    if not folders:
        raise DataError(
            f"{root.absolute()} holds no sequence. Each is a folder with img1/ or det/det.txt."
        )
    return [_read(folder, frame_rate, with_model) for folder in folders]


def configured_folder(config: Config) -> Path | None:
    """The sequences that PaddleDetection would evaluate this config on."""
    parts = [config.value_at(f"EvalMOTDataset.{key}") for key in ("dataset_dir", "data_root")]
    return expand_home(Path(*map(str, filter(None, parts)))) if any(parts) else None


def _is_sequence(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MARKERS)


def _read(folder: Path, frame_rate: float | None, with_model: bool) -> Sequence:
    info, file = configparser.ConfigParser(interpolation=None), folder / "seqinfo.ini"
    try:
        info.read_string(read_text(file, DataError, max_bytes=1 << 20) if file.exists() else "")
        stated_rate = info.getfloat("Sequence", "frameRate", fallback=None)
    except (configparser.Error, ValueError) as error:
        raise DataError(f"{file} cannot be read: {error}. Correct or delete it.") from None
    truth = folder / "gt" / "gt.txt"
    return Sequence(
        folder / info.get("Sequence", "imDir", fallback="img1") if with_model else None,
        None if with_model else folder / "det" / "det.txt",
        truth if truth.exists() else None,
        stated_rate if frame_rate is None else frame_rate,
        folder.resolve().name,
    )
