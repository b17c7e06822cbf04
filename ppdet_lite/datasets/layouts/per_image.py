"""The layouts of VOC, LabelMe and YOLO without a data.yaml."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ppdet_lite.datasets import labelme, voc, yolo
from ppdet_lite.datasets.classes import Labels
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts.class_lists import ClassLists, is_class_list
from ppdet_lite.datasets.layouts.layout import Format, Layout
from ppdet_lite.datasets.layouts.pairing import (
    Pair,
    is_split_list,
    note_bare_folders,
    note_unlabelled,
    pair_up,
    split_up,
    strays_by_split,
    with_background,
)
from ppdet_lite.datasets.layouts.tree import Tree, by_stem, mentions
from ppdet_lite.datasets.paths import folded
from ppdet_lite.datasets.table import LabelTable, TableBuilder
from ppdet_lite.structures import ColumnTypes

AddImage = Callable[[Path, Path | None, TableBuilder, Labels, Findings], None]
"""Adds an image, and the objects in its label file."""

_SAMPLE = 50


def label_files(tree: Tree, kind: Format) -> list[Path]:
    """A file with an image's name counts unread, so that a damaged one is reported, not missed."""
    suffix, looks_right = _SIGNS[kind]
    stems = by_stem(tree.images)
    files = [file for file in tree.ending(suffix) if folded(file.stem) in stems or _is_free(file)]
    named = [file for file in files if folded(file.stem) in stems]
    if not any(map(looks_right, named[:: max(len(named) // _SAMPLE, 1)])):
        return list(filter(looks_right, files))
    return [file for file in files if folded(file.stem) in stems or looks_right(file)]


def _is_free(file: Path) -> bool:
    return file.suffix.lower() != ".txt" or not (is_split_list(file) or is_class_list(file))


def _is_voc(file: Path) -> bool:
    return mentions(file, [b"<annotation>"], [b"<annotation "], [b"bndbox"])


def _is_labelme(file: Path) -> bool:
    return mentions(file, [b'"shapes"'])


_SIGNS: dict[Format, tuple[str, Callable[[Path], bool]]] = {
    "voc": (".xml", _is_voc),
    "labelme": (".json", _is_labelme),
    "yolo": (".txt", yolo.looks_like_labels),
}


def per_image_layout(tree: Tree, kind: Format, labels: Sequence[Path]) -> Layout:
    findings = Findings()
    add: AddImage
    if kind == "yolo":
        pairs = with_background(tree, pair_up(tree, labels, findings), findings)
        lists = ClassLists(tree, (label.parent for _, label in pairs if label), numbered=True)
        add = partial(yolo.add_image, lists.names_for)
    else:
        module = voc if kind == "voc" else labelme
        pairs, add = pair_up(tree, labels, findings, module.stated_image), module.add_image
        lists = ClassLists(tree, [tree.root], numbered=False)
        note_unlabelled(tree, pairs, findings)
    if kind == "labelme":
        pairs += _with_embedded_images(findings)
    splits = split_up(tree, pairs, findings)
    note_bare_folders(splits, tree.root, findings)
    readers = {split: partial(read_pairs, add, members) for split, members in splits.items()}
    strays = strays_by_split(tree, pairs, findings)
    return Layout(kind, tree.root, readers, findings, lists.names, lists.notes, strays)


def _with_embedded_images(findings: Findings) -> list[Pair]:
    pairs = []
    for label in map(Path, findings.places.pop("no_image", [])):
        if labelme.embeds_image(label):
            pairs.append(Pair(label, label))
        else:
            findings.add("no_image", str(label))
    return pairs


def read_pairs(
    add: AddImage, pairs: Sequence[Pair], findings: Findings, columns: ColumnTypes
) -> LabelTable:
    builder, labels = TableBuilder(columns), Labels()
    for image, label in sorted(pairs, key=lambda pair: str(pair.image)):
        add(image, label, builder, labels, findings)
    return builder.finish(labels.classes)
