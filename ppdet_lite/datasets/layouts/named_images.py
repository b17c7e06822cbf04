"""The layout of the formats that have a `LabelReader`: their images and their splits."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.label_files import located
from ppdet_lite.datasets.labelled_image import LabelledImage
from ppdet_lite.datasets.layouts.class_lists import ClassLists
from ppdet_lite.datasets.layouts.image_search import ImageSearch, Mention
from ppdet_lite.datasets.layouts.layout import FORMATS, Format, Layout
from ppdet_lite.datasets.layouts.pairing import Pair
from ppdet_lite.datasets.layouts.split_lists import assign_splits
from ppdet_lite.datasets.layouts.tree import Tree, by_folder, split_in_name, stem_key
from ppdet_lite.datasets.readers import READERS, LabelReader
from ppdet_lite.datasets.table import LabelTable, TableBuilder
from ppdet_lite.errors import DataError
from ppdet_lite.files import collector_paused
from ppdet_lite.structures import ColumnTypes
from ppdet_lite.transforms.reading import image_size

_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")


class NoLabelsError(DataError):
    """The files are well-formed, but label none of the images."""


class _Entry(NamedTuple):
    file: Path
    labels: LabelledImage
    split: str | None  # if the labels or the file's name state it
    image: Path | None  # None if it is missing

    @property
    def path(self) -> Path:
        return self.image or self.file.parent / self.labels.name.replace("\\", "/")


def named_images_layout(tree: Tree, format: Format, files: Sequence[Path]) -> Layout:
    """The files are read at once, since their content may say what the splits are."""
    findings, notes, orphans = Findings(), list[str](), dict[str, list[Path]]()
    reader = READERS[format](tree, findings)
    entries = _read_entries(reader, files)
    if entries and not any(entry.image for entry in entries):
        raise NoLabelsError(
            f"{some_of(files)}: no image of these {FORMATS[format]} labels is in {tree.root} "
            f"({some_of([entry.labels.name for entry in entries])}). Put the images there, or name "
            "the folder that holds both them and their labels."
        )
    if not entries:
        reasons = findings.why_left_out() or ["Add some."]
        raise NoLabelsError(f"{some_of(files)}: no image is labelled. {' '.join(reasons)}")
    if reader.lists_absent_images and (absent := sum(not entry.image for entry in entries)):
        notes.append(f"The labels of {absent} images that are not in the folder are not read.")
    readers = {}
    for split, members in _by_split(reader, entries).items():
        if reader.file_per_image:
            orphans[split] = [entry.file for entry in members if not entry.image]
            findings.add("no_image", *orphans[split])
        table = _table(reader, members, {})
        if len(table.images):
            readers[split] = partial(_read_split, tree, format, files, split, table)
    labelled = {entry.image for entry in entries}
    findings.add("unlabelled", *(image for image in tree.images if image not in labelled))
    names = tuple(reader.class_names)
    if not names:
        lists = ClassLists(tree, [tree.root], numbered=False)
        used = {one.name for entry in entries for one in entry.labels.annotations}
        if not used.isdisjoint(lists.names):
            names, notes = lists.names, notes + lists.notes
    return Layout(format, tree.root, readers, findings, names, notes, orphans)


def _read_split(
    tree: Tree,
    format: Format,
    files: Sequence[Path],
    split: str,
    boxes: LabelTable,
    findings: Findings,
    columns: ColumnTypes,
) -> LabelTable:
    """Only the table of `boxes` is kept in memory, so columns take a second reading."""
    if not columns:
        return boxes
    reader = READERS[format](tree, Findings())
    return _table(reader, _by_split(reader, _read_entries(reader, files))[split], columns)


@collector_paused()
def _read_entries(reader: LabelReader, files: Sequence[Path]) -> list[_Entry]:
    tree, entries = reader.tree, list[_Entry]()
    search = ImageSearch(tree)
    for folder, members in by_folder(files).items():
        found, mentions, folder_split = [], [], tree.split_of(folder)
        for file in members:
            is_of_one_image = reader.file_per_image or stem_key(file) in tree.label_stems
            file_split = None if is_of_one_image else _stated_split(file.stem)
            with reader.findings.collecting():
                for labels in reader.read(file):
                    split = _stated_split(labels.subset) or file_split
                    found.append((file, labels, split))
                    mentions.append(
                        Mention(file, labels.name, labels.subset, split or folder_split)
                    )
        entries += (_Entry(*one, at) for one, at in zip(found, search.find(mentions), strict=True))
    reader.findings.raise_errors()
    return entries


def _stated_split(name: str) -> str | None:
    """`trainval` is the whole that the splits were made from."""
    is_both = "train" in name.lower() and "val" in name.lower()
    return None if is_both else split_in_name(_CAMEL_CASE.sub(" ", name))


def _by_split(reader: LabelReader, entries: Sequence[_Entry]) -> dict[str, list[_Entry]]:
    """A stated split comes first. The other images are assigned by lists or by their folders."""
    if reader.lists_absent_images:
        entries = [entry for entry in entries if entry.image]
    stated = {entry.path for entry in entries if entry.split}
    wanted = (entry for entry in entries if entry.split or entry.path not in stated)
    splits, rest = dict[str, list[_Entry]](), dict[Pair, _Entry]()
    for entry in _without_repeats(wanted, reader.findings):
        if entry.split:
            splits.setdefault(entry.split, []).append(entry)
        else:
            rest[Pair(entry.path, entry.file)] = entry
    assigned = assign_splits(reader.tree, list(rest), reader.findings) if rest else {}
    if splits and "all" in assigned:
        if "train" in splits:
            reader.findings.add("unlisted", *(pair.image for pair in assigned.pop("all")))
        else:
            assigned["train"] = assigned.pop("all")
    for split, pairs in assigned.items():
        splits.setdefault(split, []).extend(rest[pair] for pair in pairs)
    return splits


def _without_repeats(entries: Iterable[_Entry], findings: Findings) -> Iterator[_Entry]:
    seen: dict[tuple[str | None, Path], _Entry] = {}
    for entry in entries:
        if (first := seen.setdefault((entry.split, entry.path), entry)) is entry:
            yield entry
        elif list(first.labels.annotations) == list(entry.labels.annotations):
            findings.add("repeated", entry.path)
        else:
            raise DataError(
                f"{entry.path} is labelled twice, and differently: as {first.labels.name} in "
                f"{first.file}, and as {entry.labels.name} in {entry.file}. Remove one, or name "
                "the file to use with --data."
            )


def _table(reader: LabelReader, entries: Sequence[_Entry], columns: ColumnTypes) -> LabelTable:
    builder = TableBuilder(columns)
    for entry in sorted(entries, key=lambda entry: str(entry.path)):
        if reader.file_per_image and not entry.image:
            continue
        labels = _in_pixels(entry.labels, entry.path) if reader.in_fractions else entry.labels
        row = builder.add_image(str(entry.path), labels.size)
        if labels.regions:
            builder.regions[row] = np.array(labels.regions, np.float64)
        for one in labels.annotations:
            outline = one.mask or one.polygons
            fields = {**one.fields, "segmentation": outline} if outline else one.fields
            builder.fields.update(fields)
            label = builder.label(one.name)
            with located(entry.file, f": {labels.name}"):
                builder.add_object(
                    row, one.box, label, crowd=one.crowd, difficult=one.difficult, fields=fields
                )
    return builder.finish()


def _in_pixels(labels: LabelledImage, image: Path) -> LabelledImage:
    """Fractions fit an image of any size. A stated size is kept if it has other proportions."""
    try:
        height, width = image_size(image)
    except DataError:  # it is reported later as missing or damaged, as in the other formats
        return labels._replace(annotations=())
    if all(labels.size):
        is_stretched = abs(labels.size[0] * width - labels.size[1] * height) > max(height, width)
        if is_stretched or any(one.mask for one in labels.annotations):
            height, width = labels.size
    scaled = [one.scaled(width, height).rounded() for one in labels.annotations]
    return labels._replace(annotations=scaled, size=(height, width))
