"""Keep images that are labelled in a second format from being taken for background."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts.layout import Format, Layout, Reader
from ppdet_lite.datasets.layouts.named_images import NoLabelsError
from ppdet_lite.datasets.layouts.sniffing import find_files_by_format
from ppdet_lite.datasets.layouts.tree import Tree
from ppdet_lite.datasets.packed import PackedStrings
from ppdet_lite.datasets.paths import list_folder
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.structures import ColumnTypes

_FIELD = re.compile(rb"""[^"'<>/\\,;\t\r\n]+""")

OpenLayout = Callable[[Tree, Format, Sequence[Path]], Layout]


def without_false_background(layout: Layout, tree: Tree | None, open_layout: OpenLayout) -> Layout:
    """Leave out each image that has no objects in `layout`, but some in another format."""
    others = _OtherLabels(layout, tree, open_layout)
    readers = {split: partial(others.read, reader) for split, reader in layout.readers.items()}
    return replace(layout, readers=readers)


class _OtherLabels:
    """They are looked for only if an image has no objects, and then once."""

    def __init__(self, layout: Layout, tree: Tree | None, open_layout: OpenLayout) -> None:
        self._root, self._format = layout.root, layout.syntax
        self._tree, self._open_layout = tree, open_layout

    def read(self, reader: Reader, findings: Findings, columns: ColumnTypes) -> LabelTable:
        table = reader(findings, columns)
        keep = np.bincount(table.image_rows, minlength=len(table.images)) > 0
        for row in np.flatnonzero(~keep).tolist():
            image = Path(table.paths[row])
            keep[row] = not image.is_relative_to(self._root) or self._labelled.isdisjoint(
                (str(image), image.name, image.stem)
            )
        findings.add("other_labels", *itertools.compress(table.paths, ~keep))
        return table if keep.all() else _select_images(table, keep)

    @cached_property
    def _labelled(self) -> set[str]:
        """The paths of images with objects. Of malformed labels, every name that they may mean."""
        tree, labelled = self._tree or Tree.scan(self._root, list_folder), set[str]()
        for format, files in find_files_by_format(tree).items():
            if format == self._format:
                continue
            findings = Findings()
            with findings.collecting(), suppress(NoLabelsError):
                for reader in self._open_layout(tree, format, files).readers.values():
                    table = reader(findings, {})
                    labelled.update(table.paths[row] for row in np.unique(table.image_rows))
            for file in files if findings.errors else ():
                labelled.update([file.stem], map(os.fsdecode, _FIELD.findall(file.read_bytes())))
        return labelled


def _select_images(table: LabelTable, keep: NDArray[np.bool_]) -> LabelTable:
    """The images that are left out must have no objects."""
    return replace(
        table,
        images=table.images[keep],
        paths=PackedStrings(itertools.compress(table.paths, keep)),
        image_rows=(np.cumsum(keep) - 1)[table.image_rows],
        offsets=table.offsets[np.append(keep, True)],
    )
