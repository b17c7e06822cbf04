"""Which of the labelled images a data set uses."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.errors import DataError


@dataclass(frozen=True)
class Selection:
    """PaddleDetection's arguments of the same names."""

    sample_num: int = -1
    load_crowd: bool = False
    allow_empty: bool = False
    empty_ratio: float = 1.0

    def choose(
        self, table: LabelTable, among: NDArray[np.intp], findings: Findings, source: Path
    ) -> NDArray[np.intp]:
        """The image rows to use. Those passed over, and odd boxes, are noted in `findings`."""
        has_objects = self._has_objects(table)
        chosen: list[int] = []
        seen = 0
        for row in among.tolist():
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
        findings.add_odd_boxes(table, among[:seen])
        rows = self._with_fewer_empty(np.array(chosen, np.intp), has_objects)
        if not len(rows):
            raise DataError(f"{source} {self._why_none(table, findings)}")
        return rows

    def _has_objects(self, table: LabelTable) -> NDArray[np.bool_]:
        rows = table.by_image
        counted = rows if self.load_crowd else rows[~table.crowd[rows]]
        return np.bincount(table.owners[counted], minlength=len(table.images)) > 0

    def _with_fewer_empty(
        self, rows: NDArray[np.intp], has_objects: NDArray[np.bool_]
    ) -> NDArray[np.intp]:
        if not 0 <= self.empty_ratio < 1:
            return rows
        full, empty = rows[has_objects[rows]], rows[~has_objects[rows]]
        allowed = int(len(full) * self.empty_ratio / (1 - self.empty_ratio))
        # A fixed seed, because every rank and every resumed run must choose the same images.
        return np.union1d(full, np.random.default_rng(0).permutation(empty)[:allowed])

    def _why_none(self, table: LabelTable, findings: Findings) -> str:
        if missing := findings.places.get("missing"):
            return (
                f"names images that do not exist: {some_of(missing)}. "
                "Set the data set's dataset_dir and image_dir to the folder that holds them."
            )
        if not len(table.images):
            return "lists no images. Set the data set's anno_path to another file."
        notes = [sentence for sentence in findings.sentences() if "allow_empty" not in sentence]
        advice = "remove empty_ratio" if self.allow_empty else "set allow_empty: true"
        return " ".join(["has no objects.", *notes, f"To use its images anyway, {advice}."])
