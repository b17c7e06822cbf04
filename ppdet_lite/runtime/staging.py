"""Putting an export in its place atomically, and only over one that can be made again."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ppdet_lite.errors import ExportError, UserError
from ppdet_lite.files import PARTIAL_SUFFIX
from ppdet_lite.outputs import refuse_address
from ppdet_lite.runtime.checksums import is_sealed, sha256_of
from ppdet_lite.runtime.manifest import (
    MANIFEST_NAMES,
    TRAINING_IMAGES,
    Manifest,
    graph_files,
    manifest_path,
)
from ppdet_lite.runtime.scratch import scratch_folder

logger = logging.getLogger(__name__)

_PADDLE_NAMES = ("model.json", "model.pdmodel", "model.pdiparams", "model.pdiparams.info")


@contextmanager
def staged(folder: Path, run_id: str, *, is_onnx: bool, overwrite: bool) -> Iterator[Path]:
    """An empty folder whose files move to `folder` if the block succeeds.

    They replace an unchanged export of the run `run_id`, or with `overwrite` any export. Files
    that the user put beside that one stay.
    """
    refuse_address(folder, "--output_dir")
    folder = folder.resolve()
    _refuse_unusable(folder)
    _replaceable(folder, run_id, is_onnx, overwrite)
    with scratch_folder() as stage:
        yield stage
        earlier = _replaceable(folder, run_id, is_onnx, overwrite)
        try:
            _install(stage, folder, earlier)
        except OSError as cause:
            raise ExportError(
                f"{folder} cannot be written: {cause.strerror or cause}. "
                "Choose another --output_dir."
            ) from None
    if earlier:
        logger.info("Replaced the earlier export: %s", ", ".join(file.name for file in earlier))


def _refuse_unusable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ExportError(f"{existing} is not a folder to write in. Choose another --output_dir.")


def _replaceable(folder: Path, run_id: str, is_onnx: bool, overwrite: bool) -> list[Path]:
    """An earlier export's files, its manifest first. Refuses if anything else would be lost."""
    try:
        manifest = Manifest.parse(folder)
    except UserError:
        earlier = []
    else:
        earlier = _files_of(folder, manifest)
        if not overwrite and (reason := _reason_to_keep(earlier, manifest, run_id)):
            raise ExportError(
                f"{folder} holds {reason}. Choose another --output_dir, or pass --overwrite to "
                "replace it."
            )
    # Paddle's files would be loaded in place of an ONNX graph, but not the other way round.
    for name in (MANIFEST_NAMES[0], TRAINING_IMAGES, *_PADDLE_NAMES, *["model.onnx"] * is_onnx):
        if os.path.lexists(folder / name) and folder / name not in earlier:
            raise ExportError(
                f"{folder / name} is in the way, and is not part of an export that can be read. "
                "Move it, or choose another --output_dir."
            )
    return earlier


def _files_of(folder: Path, manifest: Manifest) -> list[Path]:
    path = manifest_path(folder)
    if manifest.sha256:
        files = [folder / one for one in (*_PADDLE_NAMES, "model.onnx") if one in manifest.sha256]
    else:
        files = graph_files(folder, stems=["model" if path.stem == "infer_cfg" else path.stem])
    return [file for file in (path, *files, folder / TRAINING_IMAGES) if file.is_file()]


def _reason_to_keep(files: list[Path], manifest: Manifest, run_id: str) -> str | None:
    if manifest.history.run_id is None:
        return "an export of an unknown run"
    if manifest.history.run_id != run_id:
        return "the export of another run"
    path, *others = files
    changed = [name for name, _ in sha256_of(others).items() - (manifest.sha256 or {}).items()]
    if not is_sealed(path.read_bytes()):
        changed.append(path.name)
    return f"an export whose {min(changed)} has been edited" if changed else None


def _install(stage: Path, folder: Path, earlier: list[Path]) -> None:
    """Copy first, under other names, so that a full disk finds the earlier export untouched."""
    is_new = not folder.exists()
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
