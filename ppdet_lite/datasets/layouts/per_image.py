"""The layouts of VOC, LabelMe and YOLO without a data.yaml."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from ppdet_lite.datasets import labelme, voc, yolo
from ppdet_lite.datasets.classes import Labels, clean_name, text_lines
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts.layout import Format, Layout
from ppdet_lite.datasets.layouts.pairing import (
    Pair,
    is_split_list,
    pair_up,
    split_up,
    unlabelled_beside,
)
from ppdet_lite.datasets.layouts.tree import Tree, by_stem, mentions, nearness
from ppdet_lite.datasets.paths import folded
from ppdet_lite.datasets.table import LabelTable, TableBuilder

AddImage = Callable[[Path, Path | None, TableBuilder, Labels, Findings], None]
"""Adds an image, and the objects in its label file."""

_CLASS_LIST = re.compile(
    r"(predefined_)?(classes|class_names|labels?(_list)?|names)\.txt|.*\.names|_darknet\.labels"
)
_NO_CLASSES = ("__ignore__", "_background_")  # LabelMe's labels.txt begins with these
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
    return file.suffix.lower() != ".txt" or not (is_split_list(file) or _is_class_list(file))


def _is_class_list(file: Path) -> bool:
    return bool(_CLASS_LIST.fullmatch(file.name.lower()))


def _is_voc(file: Path) -> bool:
    return mentions(file, [b"<annotation>"], [b"<annotation "], [b"bndbox"])


def _is_labelme(file: Path) -> bool:
    return mentions(file, [b'"shapes"'])


_SIGNS: dict[Format, tuple[str, Callable[[Path], bool]]] = {
    "voc": (".xml", _is_voc),
    "labelme": (".json", _is_labelme),
    "yolo": (".txt", yolo.looks_like_labels),
}


def class_lists(tree: Tree) -> Callable[[Path], tuple[str, ...]]:
    """The names for a folder's labels. labelImg leaves a list in each folder, and they differ."""
    files = [file for file in tree.files if _is_class_list(file)]

    @cache
    def names_for(folder: Path) -> tuple[str, ...]:
        if not files:
            return ()
        nearest = max(files, key=lambda file: (nearness(file, folder), -len(file.parts)))
        return tuple(clean_name(line) for _, line in text_lines(nearest))

    return names_for


def per_image_layout(tree: Tree, kind: Format, labels: Sequence[Path]) -> Layout:
    findings, names_for = Findings(), class_lists(tree)
    add: AddImage
    if kind == "yolo":
        pairs, add = pair_up(tree, labels, findings), partial(yolo.add_image, names_for)
        pairs += [Pair(image, None) for image in unlabelled_beside(tree, pairs)]
    else:
        module = voc if kind == "voc" else labelme
        pairs, add = pair_up(tree, labels, findings, module.stated_image), module.add_image
        for image in unlabelled_beside(tree, pairs):
            findings.add("unlabelled", str(image))
    if kind == "labelme":
        pairs += _with_embedded_images(findings)
    splits = split_up(tree, pairs, findings)
    readers = {split: partial(read_pairs, add, members) for split, members in splits.items()}
    names = tuple(name for name in names_for(tree.root) if name not in _NO_CLASSES)
    return Layout(kind, tree.root, readers, findings, names)


def _with_embedded_images(findings: Findings) -> list[Pair]:
    pairs = []
    for label in map(Path, findings.places.pop("no_image", [])):
        if labelme.embeds_image(label):
            pairs.append(Pair(label, label))
        else:
            findings.add("no_image", str(label))
    return pairs


def read_pairs(
    add: AddImage, pairs: Sequence[Pair], findings: Findings, segments: bool
) -> LabelTable:
    builder, labels = TableBuilder(segments=segments), Labels()
    for image, label in sorted(pairs, key=lambda pair: str(pair.image)):
        add(image, label, builder, labels, findings)
    return builder.finish(labels.classes)
