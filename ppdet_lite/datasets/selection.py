"""Choose which of the labelled images a data set uses."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.errors import DataError

_ROUNDING_PIXELS = 1.0
CROWD_REMEDY = (
    "A crowd (iscrowd: 1) is not trained on, and CVAT marks masks and ellipses so. "
    "If they are single objects, set iscrowd to 0, or pass -o TrainDataset.load_crowd=true."
)


@dataclass(frozen=True)
class Selection:
    """PaddleDetection's arguments of the same names."""

    sample_num: int = -1
    """Use only the first so many images; -1 is all."""
    load_crowd: bool = False
    """Keep crowds as objects."""
    allow_empty: bool = False
    """Keep images without objects. A data set for evaluation keeps them unless this is stated."""
    empty_ratio: float = 1.0
    """The largest share of such images."""

    def choose(
        self, table: LabelTable, candidates: NDArray[np.intp], findings: Findings, source: Path
    ) -> NDArray[np.intp]:
        """Return the image rows to use. Skipped images and bad boxes are added to `findings`."""
        valid = table.valid_rows
        objects = valid if self.load_crowd else valid[~table.crowd[valid]]
        has_objects = np.bincount(table.image_rows[objects], minlength=len(table.images)) > 0
        chosen: list[int] = []
        seen = 0
        for row in candidates.tolist():
            if 0 < self.sample_num <= len(chosen):
                break
            seen += 1
            path = table.paths[row]
            if not (has_objects[row] or self.allow_empty):
                findings.add("background", path)
            elif os.path.isfile(path):  # noqa: PTH113 (faster, and never raises)
                chosen.append(row)
            else:
                findings.add("missing", path)
        _check_boxes(table, candidates[:seen], findings)
        rows = np.array(chosen, np.intp)
        if 0 <= self.empty_ratio < 1:
            full, empty = rows[has_objects[rows]], rows[~has_objects[rows]]
            allowed = int(len(full) * self.empty_ratio / (1 - self.empty_ratio))
            # A fixed seed, because every rank and every resumed run must choose the same images.
            rows = np.union1d(full, np.random.default_rng(0).permutation(empty)[:allowed])
        if not len(rows):
            raise DataError(f"{source} {self._why_empty(table, findings)}")
        return rows

    def _why_empty(self, table: LabelTable, findings: Findings) -> str:
        if missing := findings.get("missing"):
            return (
                f"names images that do not exist: {some_of(missing)}. "
                "Put them into the data's folder or, in a config, set dataset_dir and image_dir."
            )
        if not len(table.images):
            return "lists no images. Set the data set's anno_path to another file."
        if len(table.valid_rows) and table.crowd[table.valid_rows].all() and not self.load_crowd:
            return f"has only crowds. {CROWD_REMEDY}"
        notes = findings.why_left_out()
        advice = "remove empty_ratio" if self.allow_empty else "set allow_empty: true"
        return " ".join(["has no objects.", *notes, f"To use its images anyway, {advice}."])


def _check_boxes(table: LabelTable, images: NDArray[np.intp], findings: Findings) -> None:
    """Report the boxes of these images that are empty or reversed, or reach outside the image."""
    limits = table.object_limits()
    low, high = table.boxes[:, :2], table.boxes[:, 2:]
    empty = (high <= low).any(axis=1)
    outside = (low < -_ROUNDING_PIXELS) | ((high > limits + _ROUNDING_PIXELS) & (limits > 0))
    wanted = np.isin(table.image_rows, images)
    findings.add("zero_size", *table.paths_of(wanted & empty))
    findings.add("outlying", *table.paths_of(wanted & outside.any(axis=1) & ~empty))
    findings.add("reversed", *table.paths_of(wanted & table.was_reversed & ~empty))
