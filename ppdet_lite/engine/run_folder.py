"""Taking a folder for a run without harming what is there."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.config import Config, dump_yaml
from ppdet_lite.engine.resume import ResumePoint
from ppdet_lite.errors import CheckpointError
from ppdet_lite.files import PARTIAL_SUFFIX, write_whole
from ppdet_lite.logs import log_to_file

logger = logging.getLogger(__name__)

CONFIG_FILE, LOG_FILE = "config.yml", "train.log"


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
            (store.folder / LOG_FILE).unlink(missing_ok=True)
            logger.info("Replacing the earlier run in %s.", store.folder)
        for leftover in store.folder.glob(f"*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        try:
            with write_whole(store.folder / CONFIG_FILE) as file:
                file.write(dump_yaml(config).encode())
        except OSError as error:
            raise CheckpointError(
                f"Cannot write to {store.folder}: {error.strerror}. Make room, or set save_dir."
            ) from None
        with log_to_file(store.folder / LOG_FILE, since=log_since):
            yield


def _holds_another_run(store: CheckpointStore, resume: ResumePoint | None) -> bool:
    if resume is None:
        return bool(store.result_names())
    if resume.stem.parent.resolve() == store.folder.resolve():
        return False
    runs = {header.run_id for header in store.headers().values()}
    return bool(store.result_names()) and runs != {resume.checkpoint.header.run_id}
