"""Where TensorRT's engines are kept between runs, since building one takes minutes."""

from __future__ import annotations

import atexit
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ppdet_lite.machine import cache_folder
from ppdet_lite.runtime.export_folder import hash_files

logger = logging.getLogger(__name__)

MAX_FOLDERS = 16


def engine_folder(model_files: Iterable[Path], *settings: object) -> Path:
    """A writable folder in the user's cache, for these files' contents and these settings alone.

    `settings` are all else that an engine depends on, such as versions and the precision. The
    cache keeps the `MAX_FOLDERS` that were used last.
    """
    root = (cache_folder() / "tensorrt").absolute()
    # The root counts too, since Paddle 3's converted graph holds the paths of its engines.
    key = repr((str(root), hash_files(model_files), settings))
    folder = root / hashlib.sha256(key.encode()).hexdigest()[:32]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        os.utime(folder)
    except OSError as error:
        logger.warning(
            f"{root} cannot be written ({error.strerror}), so each start builds TensorRT's engines "
            "again. Set PPDET_LITE_CACHE to a writable folder."
        )
        folder = Path(tempfile.mkdtemp(prefix="ppdet_lite_"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    _evict(root)
    return folder


def _evict(root: Path) -> None:
    with suppress(OSError):  # another process may be deleting the same ones
        folders = sorted(root.glob("[0-9a-f]" * 32), key=os.path.getmtime)
        for folder in folders[:-MAX_FOLDERS]:
            shutil.rmtree(folder)
