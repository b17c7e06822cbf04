"""The files of a run's folder besides its checkpoints, and which of those there are ours."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from ppdet_lite.files import PARTIAL_SUFFIX
from ppdet_lite.metrics.report import REPORT_FILES
from ppdet_lite.outputs import OutputFiles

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
WRITTEN_WHOLE = (CONFIG_FILE, CURVES_FILE, *REPORT_FILES)
"""These are known by their hash. The others grow, and are known by how they begin."""

_BEGINNINGS = {LOG_FILE: rb"\[[\d/]+ [\d:]+\] ppdet_lite", METRICS_FILE: rb'\{"kind": "'}
_STAGED = re.compile(
    rf"({'|'.join(map(re.escape, RECORD_FILES))})\.(\d+|[0-9a-f]{{8}}){re.escape(PARTIAL_SUFFIX)}"
)


def run_files(*, overwrite: bool = False) -> OutputFiles:
    return OutputFiles("save_dir", overwrite=overwrite)


def records_in(folder: Path) -> list[Path]:
    return [folder / name for name in RECORD_FILES if (folder / name).is_file()]


def is_ours(record: Path) -> bool:
    if record.name in WRITTEN_WHOLE:
        return run_files().is_ours(record)
    if beginning := _BEGINNINGS.get(record.name):
        with record.open("rb") as file:
            start = file.read(100)
        return not start or re.match(beginning, start) is not None
    return record.name != STEERING_FILE


def copy_record(record: Path, folder: Path) -> None:
    if record.name in WRITTEN_WHOLE:
        run_files(overwrite=True).write(folder / record.name, record.read_bytes())
    else:
        shutil.copyfile(record, folder / record.name)


def remove_staged_records(folder: Path) -> None:
    """What a kill left of an atomic write."""
    for file in folder.iterdir():
        if _STAGED.fullmatch(file.name):
            file.unlink()
