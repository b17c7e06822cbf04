"""A run's artifacts: the files in its folder other than checkpoints, such as logs and plots."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from ppdet_lite.config import CONFIG_FILE
from ppdet_lite.files import PARTIAL_SUFFIX
from ppdet_lite.metrics.report import REPORT_FILES
from ppdet_lite.outputs import OutputFiles

RUN_ARTIFACTS = (
    CONFIG_FILE,
    LOG_FILE := "train.log",
    METRICS_FILE := "metrics.jsonl",
    CURVES_FILE := "results.png",
    STEERING_FILE := "steer.yml",
    VISUALDL_FILE := "vdlrecords.0.log",
    TENSORBOARD_FILE := "events.out.tfevents.0",
    *REPORT_FILES,
)
HASHED_ARTIFACTS = (CONFIG_FILE, CURVES_FILE, *REPORT_FILES)
"""Recognized as ours by their hash. Logs grow, so they are recognized by their first bytes."""

_FIRST_BYTES = {LOG_FILE: rb"\[[\d/]+ [\d:]+\] ppdet_lite", METRICS_FILE: rb'\{"kind": "'}
_STAGED = re.compile(
    rf"({'|'.join(map(re.escape, RUN_ARTIFACTS))})\.(\d+|[0-9a-f]{{8}}){re.escape(PARTIAL_SUFFIX)}"
)


def artifact_writer(*, overwrite: bool = False) -> OutputFiles:
    return OutputFiles("save_dir", overwrite=overwrite)


def list_artifacts(folder: Path) -> list[Path]:
    return [folder / name for name in RUN_ARTIFACTS if (folder / name).is_file()]


def is_ours(artifact: Path) -> bool:
    """Whether ppdet_lite wrote this file, so that it may be replaced."""
    if artifact.name in HASHED_ARTIFACTS:
        return artifact_writer().is_ours(artifact)
    if pattern := _FIRST_BYTES.get(artifact.name):
        with artifact.open("rb") as file:
            start = file.read(100)
        return not start or re.match(pattern, start) is not None
    return artifact.name != STEERING_FILE


def copy_artifact(artifact: Path, folder: Path) -> None:
    if artifact.name in HASHED_ARTIFACTS:
        artifact_writer(overwrite=True).write(folder / artifact.name, artifact.read_bytes())
    else:
        shutil.copyfile(artifact, folder / artifact.name)


def remove_staged_artifacts(folder: Path) -> None:
    """Delete the temporary files of atomic writes that were interrupted."""
    for file in folder.iterdir():
        if _STAGED.fullmatch(file.name):
            file.unlink()
