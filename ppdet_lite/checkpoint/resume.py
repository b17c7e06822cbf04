"""Finding the checkpoint to go on from: ours, or one that PaddleDetection wrote."""

from __future__ import annotations

import logging
import shutil
import uuid
from pathlib import Path
from typing import Any

from ppdet_lite.checkpoint.format import Checkpoint, read_checkpoint
from ppdet_lite.checkpoint.mirror import Mirror
from ppdet_lite.checkpoint.records import RECORD_FILES
from ppdet_lite.checkpoint.remote_folder import UnreachableError
from ppdet_lite.checkpoint.run_folder import DOWNLOADS, ResumePoint
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.errors import CheckpointError, did_you_mean
from ppdet_lite.redaction import is_redacted, redacted
from ppdet_lite.weights import read_pickle, read_weights
from ppdet_lite.weights.header import (
    RAW_WEIGHTS,
    STATE,
    SUFFIXES,
    WEIGHTS,
    DamagedCheckpointError,
    Header,
    file_of,
)

logger = logging.getLogger(__name__)

_OPTIMIZER = ".pdopt"


def find_resume_point(
    source: str | Path, own: CheckpointStore, mirror_url: str | None
) -> ResumePoint | None:
    """`source` is "auto", or the path or URL of a run's folder or of one of its checkpoints."""
    if source == "auto":
        return _newest(own, mirror_url)
    if "://" in str(source):
        return _from_url(str(source).rstrip("/"), own)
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


def _newest(own: CheckpointStore, mirror_url: str | None) -> ResumePoint | None:
    """The run may have gone on elsewhere since it last wrote here."""
    local = own.newest()
    is_mirror_due = mirror_url and (not local or Mirror(mirror_url).is_ahead_of(local[1].header))
    if is_mirror_due and (mirrored := _from_mirror(str(mirror_url), None, own)):
        return mirrored
    if local:
        return ResumePoint(*local, is_newest=True)
    places = str(own.folder)
    if mirror_url:
        (mirror := Mirror(mirror_url)).require_place()
        places += f" or {mirror}"
    logger.info("There is no whole checkpoint in %s, so the run starts afresh.", places)
    return None


def _from_url(url: str, own: CheckpointStore) -> ResumePoint:
    if is_redacted(url):
        raise CheckpointError(f"{url} lacks its password. Pass the whole URL with `-r URL`.")
    folder, _, file = url.rpartition("/")
    name = Path(file).stem if file.endswith(SUFFIXES) else file
    if point := _from_mirror(url, None, own) or _from_mirror(folder, name, own):
        return point
    raise CheckpointError(f"There is no whole checkpoint at {redacted(url)}. Check the URL.")


def _from_mirror(url: str, name: str | None, own: CheckpointStore) -> ResumePoint | None:
    downloads, mirror = CheckpointStore(own.folder / DOWNLOADS), Mirror(url)
    shutil.rmtree(downloads.folder, ignore_errors=True)
    try:
        found = mirror.fetch(downloads, RECORD_FILES, name)
    except UnreachableError as error:
        raise CheckpointError(f"{error} Try again, or leave out -r to start afresh.") from None
    except CheckpointError as error:
        raise CheckpointError(f"{error} Check its URL and credentials.") from None
    if found is None:
        return None
    logger.info("Downloaded the checkpoint %s from %s.", found, mirror)
    return ResumePoint(downloads.folder / found, read_checkpoint(downloads.folder / found))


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
