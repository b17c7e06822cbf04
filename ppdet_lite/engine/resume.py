"""Finding the checkpoint to go on from: ours, or one that PaddleDetection wrote."""

from __future__ import annotations

import logging
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from ppdet_lite.checkpoint import read_pickle, read_weights
from ppdet_lite.checkpoint.format import (
    RAW_WEIGHTS,
    STATE,
    SUFFIXES,
    WEIGHTS,
    Checkpoint,
    DamagedCheckpointError,
    Header,
    file_of,
    read_checkpoint,
)
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.errors import CheckpointError, did_you_mean

logger = logging.getLogger(__name__)

_OPTIMIZER = ".pdopt"


class ResumePoint(NamedTuple):
    stem: Path
    checkpoint: Checkpoint


def find_resume_point(source: str | Path, own: CheckpointStore) -> ResumePoint | None:
    """`source` is "auto", a run's folder, or a checkpoint with or without a file's suffix."""
    if source == "auto":
        if newest := own.newest():
            return ResumePoint(*newest)
        logger.info("There is no whole checkpoint in %s, so the run starts afresh.", own.folder)
        return None
    stem = Path(source).expanduser()
    if stem.suffix in (*SUFFIXES, _OPTIMIZER):
        stem = stem.with_suffix("")
    if file_of(stem, STATE).exists():
        try:
            return ResumePoint(stem, read_checkpoint(stem))
        except DamagedCheckpointError as error:
            raise CheckpointError(f"{error} -r auto takes the newest whole checkpoint.") from None
    if file_of(stem, WEIGHTS).exists():
        return ResumePoint(stem, _from_paddledetection(stem))
    if newest := CheckpointStore(stem).newest():
        return ResumePoint(*newest)
    names = CheckpointStore(stem if stem.is_dir() else stem.parent).weights_names()
    hint = did_you_mean(stem.name, names) or " Check the path."
    raise CheckpointError(f"There is no checkpoint {stem.absolute()}.{hint}")


def _from_paddledetection(stem: Path) -> Checkpoint:
    weights = read_weights(file_of(stem, WEIGHTS))
    raw_file, optimizer_file = file_of(stem, RAW_WEIGHTS), file_of(stem, _OPTIMIZER)
    raw_weights = read_weights(raw_file) if raw_file.exists() else None
    pdopt: dict[str, Any] = read_pickle(optimizer_file) if optimizer_file.exists() else {}
    epochs_done = pdopt.get("last_epoch", int(stem.name) + 1 if stem.name.isdigit() else None)
    if epochs_done is None:
        raise CheckpointError(
            f"{weights.source} has no {STATE} or {_OPTIMIZER} file beside it, so nothing says how "
            f"far its run had come. To start a run from it, pass -o pretrain_weights={stem}."
        )
    steps = int(pdopt.get("LR_Scheduler", {}).get("last_epoch", 0))
    header = Header(run_id=uuid.uuid4().hex, step=steps, seconds=0.0)
    state = {"epochs_done": int(epochs_done), "pdopt": pdopt}
    return Checkpoint(header, weights, raw_weights, state)
