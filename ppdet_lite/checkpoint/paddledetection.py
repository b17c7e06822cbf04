"""Read the checkpoints that PaddleDetection saved."""

from __future__ import annotations

import uuid
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.checkpoint.format import (
    RAW_WEIGHTS_SUFFIX,
    STATE_SUFFIX,
    Checkpoint,
    Header,
    add_suffix,
)
from ppdet_lite.errors import CheckpointError
from ppdet_lite.weights import read_pdparams, read_pickle
from ppdet_lite.weights.pdparams import WEIGHTS_SUFFIX

PDOPT_SUFFIX = ".pdopt"


def read_paddledetection_checkpoint(stem: Path) -> Checkpoint:
    weights = read_pdparams(add_suffix(stem, WEIGHTS_SUFFIX))
    raw_file, optimizer_file = add_suffix(stem, RAW_WEIGHTS_SUFFIX), add_suffix(stem, PDOPT_SUFFIX)
    raw_weights = read_pdparams(raw_file) if raw_file.exists() else None
    pdopt = read_pickle(optimizer_file) if optimizer_file.exists() else {}
    if not _is_optimizer_state(pdopt):
        raise CheckpointError(
            f"{optimizer_file} is not an optimizer's state. Copy it again, or move it away to "
            "resume without it."
        )
    epochs_done = pdopt.get("last_epoch", int(stem.name) + 1 if stem.name.isdecimal() else None)
    if epochs_done is None:
        raise CheckpointError(
            f"{weights.source} has no {STATE_SUFFIX} or {PDOPT_SUFFIX} file beside it, so its "
            f"epoch is unknown. To start a run from it, pass -o pretrain_weights={stem}."
        )
    steps = pdopt.get("LR_Scheduler", {}).get("last_epoch", 0)
    header = Header(run_id=uuid.uuid4().hex, step=steps, seconds=0.0)
    return Checkpoint(header, weights, raw_weights, {"epochs_done": epochs_done, "pdopt": pdopt})


def read_best_score(pdstates: Path) -> float:
    """The score in the `.pdstates` file beside a best model."""
    match read_pickle(pdstates):
        case {"metric": int() | float() as score} if abs(score) < 2**63:
            return float(score)
    raise CheckpointError(f"{pdstates} holds no score. Copy it again, or move it away.")


def _is_optimizer_state(pdopt: Any) -> bool:
    if not isinstance(pdopt, dict):
        return False
    scheduler, masters = pdopt.get("LR_Scheduler", {}), pdopt.get("master_weights", {})
    if not (isinstance(scheduler, dict) and isinstance(masters, dict)):
        return False
    counts = pdopt.get("last_epoch", 0), scheduler.get("last_epoch", 0)
    others = pdopt.keys() - {"LR_Scheduler", "master_weights", "last_epoch"}
    moments = [pdopt[name] for name in others if not str(name).endswith("@@")]
    return (
        all(isinstance(name, str) for name in pdopt)
        and all(isinstance(count, int) and 0 <= count < 2**31 for count in counts)
        and all(map(_is_tensor, [*moments, *masters.values()]))
    )


def _is_tensor(value: Any) -> bool:
    """Paddle saves an array, or a pair of its name and the array."""
    array = value[1] if isinstance(value, tuple) and len(value) == 2 else value
    return isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
