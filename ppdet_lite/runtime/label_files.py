"""Save results as label files, to correct by hand and train on."""

from __future__ import annotations

import filecmp
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.labelled_image import Annotation, LabelledImage
from ppdet_lite.datasets.layouts import find_layout
from ppdet_lite.datasets.layouts.layout import FORMATS
from ppdet_lite.datasets.writers import WRITERS, WrittenFormat
from ppdet_lite.datasets.writers.losses import as_held, loss_sentences
from ppdet_lite.datasets.writers.writer import CLASS_LIST, NOT_IN_TEXT
from ppdet_lite.errors import DataError, UserError, counted
from ppdet_lite.outputs import OutputFiles, unused_paths
from ppdet_lite.runtime.writers import mirror_paths
from ppdet_lite.structures import Classes
from ppdet_lite.tasks import Result

logger = logging.getLogger(__name__)


class LabelFolder:
    """Writes a copy of each image, and its labels beside it or in one file for the whole run.

    No file in the folder is ever replaced, since somebody may have corrected it.
    """

    def __init__(
        self, folder: Path, format: WrittenFormat, images: Sequence[Path], classes: Classes
    ) -> None:
        self._folder, self._format, self._writer = folder, format, WRITERS[format](classes)
        self._copies = mirror_paths(images, folder)
        self._pending: list[LabelledImage] = []  # for the one file
        self._written, self._kept = 0, 0
        self._losses = Findings()
        self._check_conflicts()
        self._labelled = set() if self._writer.file_per_image else self._labelled_images(format)

    def add(self, result: Result) -> None:
        assert result.source is not None
        copy, writer = self._copies[result.source], self._writer
        writer.columns = result.task.columns
        for name, text in writer.class_files():
            if not os.path.lexists(self._folder / name):
                _write_text(self._folder / name, text)
        if not os.path.lexists(copy):
            OutputFiles().write_unindexed(copy, result.source.read_bytes())
        label = copy.with_suffix(writer.suffix)
        if os.path.lexists(label) if writer.file_per_image else copy.resolve() in self._labelled:
            self._kept += 1
            return
        if writer.file_per_image:
            _write_text(label, writer.encode([self._labels(result, copy.name)]))
        else:
            self._pending.append(self._labels(result, copy.relative_to(self._folder).as_posix()))
            self._labelled.add(copy.resolve())
        self._written += 1

    def close(self) -> None:
        if self._pending:
            [file] = unused_paths([self._folder / f"annotations{self._writer.suffix}"])
            _write_text(file, self._writer.encode(self._pending))
        images = counted(self._written, "image")
        logger.info("Saved labels for %s, which --data reads: %s", images, self._folder)
        for sentence in loss_sentences(self._losses, FORMATS[self._format]):
            logger.warning("%s", sentence)
        if self._kept:
            logger.warning(
                "%s already had labels there, which are kept as they were. To label them "
                "again, delete those labels or choose another --output_dir.",
                counted(self._kept, "image"),
            )

    def _labels(self, result: Result, name: str) -> LabelledImage:
        """Boxes that are empty once they are rounded are left out."""
        kept, size = [], (result.image.shape[0], result.image.shape[1])
        for row, class_name in enumerate(result.names):
            found = result.detections.select(np.array([row]))
            one = Annotation(class_name, tuple(found.boxes[0].tolist()), score=found.scores.item())
            columns = {key: column.as_labels(size) for key, column in found.extra.items()}
            held, lost = as_held(one.with_columns(columns).rounded(), self._writer)
            if held and held.box[0] < held.box[2] and held.box[1] < held.box[3]:
                kept.append(held)
                for kind in lost:
                    self._losses.add(kind, name)
        return LabelledImage(name, kept, size, by_model=True)

    def _labelled_images(self, format: WrittenFormat) -> set[Path]:
        """The images that the files of earlier runs label."""
        if not any(self._folder.glob(f"annotations*{self._writer.suffix}")):
            return set()
        readers = find_layout(self._folder, format).readers.values()
        return {Path(path).resolve() for read in readers for path in read(Findings(), {}).paths}

    def _check_conflicts(self) -> None:
        class_list = self._folder / CLASS_LIST
        names = self._writer.class_list().encode().split()
        if class_list.is_file() and class_list.read_bytes().split() != names:
            raise UserError(f"{class_list} lists other classes. Choose another --output_dir.")
        image_by_label = {str(class_list).casefold(): class_list}
        for image, copy in self._copies.items():
            if copy.is_file() and image.is_file() and not filecmp.cmp(image, copy, shallow=False):
                raise UserError(f"{copy} is not the same as {image}. Choose another --output_dir.")
            if not self._writer.file_per_image:
                if NOT_IN_TEXT.search(str(copy.relative_to(self._folder))):
                    raise DataError(f"Label files cannot hold the name of {image!r}. Rename it.")
                continue
            label = copy.with_suffix(self._writer.suffix)
            if (other := image_by_label.setdefault(str(label).casefold(), copy)) != copy:
                raise DataError(
                    f"The labels of {image} would share {label.name} with {other.name}. "
                    "Rename the image."
                )
            if os.path.lexists(label) and not os.path.lexists(copy):
                raise UserError(
                    f"{label} is not known to be of {image}, and would be taken for its labels. "
                    "Move it, or choose another --output_dir."
                )


def _write_text(file: Path, text: str) -> None:
    OutputFiles().write_unindexed(file, text.encode(errors="replace"))
