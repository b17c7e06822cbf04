"""Putting an export in its place whole, or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdet_lite.errors import ExportError, UserError
from ppdet_lite.files import PARTIAL_SUFFIX
from ppdet_lite.runtime.manifest import MANIFEST_NAMES, Manifest, manifest_path

_SUFFIXES = (".json", ".pdmodel", ".pdiparams", ".pdiparams.info", ".onnx")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder that becomes `folder` if the block succeeds.

    It replaces an earlier export there. Files that the user put beside that one stay.
    """
    folder = folder.resolve()
    _refuse_unusable(folder)
    _replaceable(folder)
    with tempfile.TemporaryDirectory(prefix="ppdet_lite_export_") as scratch:
        stage = Path(scratch, folder.name)
        stage.mkdir()
        yield stage
        try:
            _install(stage, folder)
        except OSError as cause:
            raise ExportError(
                f"{folder} cannot be written: {cause.strerror or cause}. "
                "Choose another --output_dir."
            ) from None


def _refuse_unusable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ExportError(f"{existing} is not a folder to write in. Choose another --output_dir.")


def _replaceable(folder: Path) -> list[Path]:
    """An earlier export's files, its manifest first. Others under our names are refused."""
    try:
        Manifest.read(folder)
    except UserError:
        earlier = []
    else:
        manifest = manifest_path(folder)
        stem = "model" if manifest.name == MANIFEST_NAMES[0] else manifest.stem
        earlier = [manifest, *(folder / f"{stem}{suffix}" for suffix in _SUFFIXES)]
    for name in (MANIFEST_NAMES[0], *(f"model{suffix}" for suffix in _SUFFIXES)):
        if (folder / name).exists() and folder / name not in earlier:
            raise ExportError(
                f"{folder / name} is in the way, and is not part of an export that can be read. "
                "Move it, or choose another --output_dir."
            )
    return earlier


def _install(stage: Path, folder: Path) -> None:
    """Copy first, under other names, so that a full disk finds the earlier export untouched."""
    is_new, earlier = not folder.exists(), _replaceable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    copies = {
        folder / f"{file.name}.{os.getpid()}{PARTIAL_SUFFIX}": file
        for file in sorted(stage.iterdir(), key=lambda file: file.name in MANIFEST_NAMES)
    }
    try:
        for copy, file in copies.items():
            shutil.copyfile(file, copy)
        # The manifest goes first and comes last: a mix of two exports can never be loaded.
        for file in earlier:
            file.unlink(missing_ok=True)
        for copy, file in copies.items():
            copy.replace(folder / file.name)
    except BaseException:
        for copy in copies:
            copy.unlink(missing_ok=True)
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise
