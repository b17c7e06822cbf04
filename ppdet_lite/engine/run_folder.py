"""Taking a folder for a run without harming what is there."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ppdet_lite.checkpoint.format import Checkpoint
from ppdet_lite.checkpoint.store import BEST, CheckpointStore
from ppdet_lite.config import Config, dump_yaml
from ppdet_lite.errors import CheckpointError
from ppdet_lite.files import PARTIAL_SUFFIX, write_whole
from ppdet_lite.logs import log_to_file
from ppdet_lite.metrics.report import REPORT_FILES

logger = logging.getLogger(__name__)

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
"""What a run's folder holds besides its checkpoints."""
DOWNLOADS = ".from_mirror"


class ResumePoint(NamedTuple):
    stem: Path
    checkpoint: Checkpoint


@contextmanager
def claim_folder(
    store: CheckpointStore,
    config: Config,
    resume: ResumePoint | None,
    *,
    overwrite: bool,
    log_since: float,
) -> Iterator[None]:
    """Lock the folder, and keep the resolved config and the text log in it."""
    with store.locked():
        store.set_damaged_aside()
        if _holds_another_run(store, resume):
            if not overwrite:
                raise CheckpointError(
                    f"{store.folder} holds the results of an earlier run. Go on with it (-r auto), "
                    "replace it (--overwrite), or keep both (-o save_dir=ANOTHER)."
                )
            store.remove_all()
            for name in RECORD_FILES:
                (store.folder / name).unlink(missing_ok=True)
            logger.info("Replacing the earlier run in %s.", store.folder)
        for leftover in store.folder.glob(f"*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        try:
            if resume and not _is_in(store, resume):
                _bring_along(resume, store)
            with write_whole(store.folder / CONFIG_FILE) as file:
                file.write(dump_yaml(config).encode())
        except OSError as error:
            raise CheckpointError(
                f"Cannot write to {store.folder}: {error.strerror}. Make room, or set save_dir."
            ) from None
        with log_to_file(store.folder / LOG_FILE, since=log_since):
            yield


def _is_in(store: CheckpointStore, resume: ResumePoint) -> bool:
    return resume.stem.parent.resolve() == store.folder.resolve()


def _holds_another_run(store: CheckpointStore, resume: ResumePoint | None) -> bool:
    if resume is None:
        return bool(store.result_names())
    if _is_in(store, resume):
        return False
    runs = {header.run_id for header in store.headers().values()}
    return bool(store.result_names()) and runs != {resume.checkpoint.header.run_id}


def _bring_along(resume: ResumePoint, store: CheckpointStore) -> None:
    """A run that goes on in another folder keeps its best model and its records."""
    source, own = CheckpointStore(resume.stem.parent), store.headers()
    of_this_run = [
        name
        for name, header in source.headers().items()
        if header.run_id == resume.checkpoint.header.run_id
    ]
    if BEST in of_this_run and BEST not in own and (best := source.read_if_whole(BEST)):
        store.save(BEST, best)
    if resume.stem.name in of_this_run:
        for name in RECORD_FILES:
            if (source.folder / name).is_file() and not (own and (store.folder / name).exists()):
                shutil.copyfile(source.folder / name, store.folder / name)
        if resume.stem.name != BEST:  # after the best, so that `-r auto` finds this the newest
            store.save(f"step_{resume.checkpoint.header.step}", resume.checkpoint)
    shutil.rmtree(store.folder / DOWNLOADS, ignore_errors=True)
