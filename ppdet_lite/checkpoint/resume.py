"""Find the checkpoint to resume from: a local one, a mirrored one, or PaddleDetection's."""

from __future__ import annotations

import logging
import os
import shutil
from pathlib import Path

from ppdet_lite.checkpoint.format import (
    STATE_SUFFIX,
    SUFFIXES,
    DamagedCheckpointError,
    add_suffix,
    read_checkpoint,
)
from ppdet_lite.checkpoint.mirror import Mirror
from ppdet_lite.checkpoint.paddledetection import PDOPT_SUFFIX, read_paddledetection_checkpoint
from ppdet_lite.checkpoint.remote_folder import RemoteFolder, UnreachableError
from ppdet_lite.checkpoint.run_folder import DOWNLOAD_FOLDER, ResumePoint
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.errors import CheckpointError, did_you_mean
from ppdet_lite.files import expand_home
from ppdet_lite.redaction import is_redacted, redacted
from ppdet_lite.weights.pdparams import WEIGHTS_SUFFIX

logger = logging.getLogger(__name__)


def find_resume_point(
    source: str | Path, store: CheckpointStore, mirror_url: str | None
) -> ResumePoint | None:
    """`source` is "auto", or the path or URL of a run's folder or of one of its checkpoints."""
    if source == "auto":
        return _find_newest(store, mirror_url)
    if "://" in str(source):
        return _from_url(str(source).rstrip("/"), store)
    stem = expand_home(source)
    if stem.suffix in (*SUFFIXES, PDOPT_SUFFIX):
        stem = stem.with_suffix("")
    beside, inside = CheckpointStore(stem.parent), CheckpointStore(stem)
    if os.path.exists(add_suffix(stem, STATE_SUFFIX)):  # noqa: PTH110  The name may be too long.
        try:
            return ResumePoint(stem, read_checkpoint(stem))
        except DamagedCheckpointError as error:
            raise CheckpointError(f"{error} -r auto takes the newest valid checkpoint.") from None
    if os.path.exists(add_suffix(stem, WEIGHTS_SUFFIX)):  # noqa: PTH110
        return ResumePoint(stem, read_paddledetection_checkpoint(stem))
    if newest := inside.newest():
        return ResumePoint(*newest)
    names = inside.weights_names() or beside.weights_names()
    hint = did_you_mean(stem.name, names) or " Check the path."
    raise CheckpointError(f"There is no checkpoint {stem.absolute()}.{hint}")


def _find_newest(store: CheckpointStore, mirror_url: str | None) -> ResumePoint | None:
    """Prefer the mirror if it is ahead: the run may have continued on another machine."""
    local = store.newest()
    use_mirror = mirror_url and (not local or Mirror(mirror_url).is_ahead_of(local[1].header))
    if use_mirror and (mirrored := _from_mirror(str(mirror_url), None, store)):
        return mirrored
    if local:
        return ResumePoint(*local, is_newest=True)
    places = str(store.folder)
    if mirror_url:
        mirror = RemoteFolder(mirror_url)
        mirror.check_parent_exists()
        places += f" or {mirror}"
    logger.info("There is no valid checkpoint in %s, so the run starts afresh.", places)
    return None


def _from_url(url: str, store: CheckpointStore) -> ResumePoint:
    if is_redacted(url):
        raise CheckpointError(f"{url} lacks its password. Pass the full URL with `-r URL`.")
    folder, _, file = url.rpartition("/")
    name = Path(file).stem if file.endswith(SUFFIXES) else file
    if point := _from_mirror(url, None, store) or _from_mirror(folder, name, store):
        return point
    raise CheckpointError(f"There is no valid checkpoint at {redacted(url)}. Check the URL.")


def _from_mirror(url: str, name: str | None, store: CheckpointStore) -> ResumePoint | None:
    downloads, mirror = CheckpointStore(store.folder / DOWNLOAD_FOLDER), Mirror(url)
    shutil.rmtree(downloads.folder, ignore_errors=True)
    try:
        found = mirror.fetch(downloads, name)
    except UnreachableError as error:
        raise CheckpointError(f"{error} Try again, or leave out -r to start afresh.") from None
    except CheckpointError as error:
        raise CheckpointError(f"{error} Check its URL and credentials.") from None
    if found is None:
        return None
    logger.info("Downloaded the checkpoint %s from %s.", found, mirror)
    return ResumePoint(downloads.folder / found, read_checkpoint(downloads.folder / found))
