"""Predicting over image files, and leaving pictures and `bbox.json`."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppdet_lite.errors import DataError, UserError
from ppdet_lite.runtime.drawing import can_write, write_file
from ppdet_lite.runtime.predictor import Predictor
from ppdet_lite.runtime.results import Result
from ppdet_lite.structures import Sample

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    """What a run over files or a video leaves in `folder`."""

    folder: Path
    save_images: bool = True
    draw_threshold: float = 0.5
    save_results: bool = False  # bbox.json, and mask.json where there are masks
    save_threshold: float = 0.0


def predict_files(
    predictor: Predictor,
    files: Sequence[Path | Sample],
    outputs: Outputs,
    on_result: Callable[[Result], None] | None = None,
) -> None:
    """Predict on each file, pass its result to `on_result`, and write `outputs`.

    A file that cannot be read is logged and passed over. Once all else is written, a DataError
    says how many there were.
    """
    paths = [file.path if isinstance(file, Sample) else Path(file) for file in files]
    pictures = _picture_paths(paths, outputs.folder) if outputs.save_images else {}
    unreadable: list[DataError] = []

    def pass_over(error: DataError) -> None:
        logger.error("%s", error)
        unreadable.append(error)

    records = []
    for result in predictor.predict(files, pass_over):
        if on_result:
            on_result(result)
        if result.source in pictures:
            result.save(pictures[result.source], outputs.draw_threshold)
        if outputs.save_results:
            records += result.above(outputs.save_threshold).to_coco()
    if outputs.save_images and (done := len(paths) - len(unreadable)):
        where = pictures[paths[0]] if len(paths) == 1 else outputs.folder
        logger.info("Saved %d picture%s: %s", done, "s" * (done > 1), where)
    if outputs.save_results:
        write_records(records, outputs.folder)
    if unreadable:
        raise DataError(
            f"{len(unreadable)} of {len(paths)} files could not be read. The first: {unreadable[0]}"
        )


def write_records(records: Sequence[dict[str, Any]], folder: Path) -> None:
    """Write `bbox.json`, and `mask.json` where there are masks."""
    _write_json(folder / "bbox.json", records, without="segmentation")
    if any("segmentation" in record for record in records):
        _write_json(folder / "mask.json", records, without="bbox")


def _write_json(path: Path, records: Iterable[dict[str, Any]], without: str) -> None:
    kept = [{key: value for key, value in record.items() if key != without} for record in records]
    write_file(path, json.dumps(kept).encode())
    logger.info("Saved %d detections: %s", len(kept), path)


def _picture_paths(paths: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """Pictures keep their images' names and sub-folders, so that none replaces another."""
    if not paths:
        return {}
    absolute = {path: Path(os.path.normpath(path.absolute())) for path in paths}
    root = os.path.commonpath([path.parent for path in absolute.values()])
    originals = {path.resolve() for path in paths}
    pictures = {}
    for path in paths:
        picture = folder / absolute[path].relative_to(root)
        pictures[path] = picture if can_write(picture) else picture.with_name(f"{path.name}.png")
        if pictures[path].resolve() in originals:
            raise UserError(f"A picture would replace {picture}. Choose another --output_dir.")
    return pictures
