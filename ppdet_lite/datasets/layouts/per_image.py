"""The layouts with a label file for each image: VOC, LabelMe, and YOLO without a data.yaml."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts.backgrounds import without_non_photographs
from ppdet_lite.datasets.layouts.class_files import is_class_list
from ppdet_lite.datasets.layouts.class_lists import ClassLists
from ppdet_lite.datasets.layouts.layout import Format, Layout, Reader
from ppdet_lite.datasets.layouts.pairing import Pair, background_pairs, pair_labels, without_backups
from ppdet_lite.datasets.layouts.split_lists import assign_splits, is_split_list
from ppdet_lite.datasets.layouts.tree import Tree, contains_words, stem_key
from ppdet_lite.datasets.readers import labelme, voc, yolo
from ppdet_lite.datasets.table import LabelTable, TableBuilder
from ppdet_lite.structures import ColumnTypes

AddImage = Callable[[Path, Path | None, TableBuilder, Findings], None]
"""Adds an image, and the objects in its label file."""

_SAMPLED_FILES = 50
_VOC_WORDS = [b"<annotation>"], [b"<annotation "], [b"bndbox"]
_SUFFIX_AND_TEST: dict[Format, tuple[str, Callable[[Path], bool]]] = {
    "voc": (".xml", lambda file: contains_words(file, *_VOC_WORDS)),
    "labelme": (".json", lambda file: contains_words(file, [b'"shapes"'])),
    "yolo": (".txt", yolo.looks_like_labels),
}


def find_label_files(tree: Tree, format: Format) -> list[Path]:
    """Files named like an image are only sampled, so that a damaged one is reported later."""
    suffix, looks_like_labels = _SUFFIX_AND_TEST[format]
    stems = tree.label_stems
    files = [one for one in tree.with_suffix(suffix) if stem_key(one) in stems or not _is_list(one)]
    named = [file for file in files if stem_key(file) in stems]
    if not any(map(looks_like_labels, named[:: max(len(named) // _SAMPLED_FILES, 1)])):
        return list(filter(looks_like_labels, files))
    return [file for file in files if stem_key(file) in stems or looks_like_labels(file)]


def _is_list(file: Path) -> bool:
    return file.suffix.lower() == ".txt" and (is_split_list(file) or is_class_list(file))


def per_image_layout(tree: Tree, format: Format, labels: Sequence[Path]) -> Layout:
    findings = Findings()
    pairs, orphans = find_pairs(tree, format, labels, findings)
    splits = assign_splits(tree, pairs, findings)
    add: AddImage = voc.add_image if format == "voc" else labelme.add_image
    if format == "yolo":
        files = [label for _, label in pairs if label]
        lists = ClassLists.for_numbers(tree, files, findings)
        add = yolo.YoloReader(lists.names_for, files).add_image
    else:
        lists = ClassLists(tree, [tree.root], numbered=False)
    readers = split_readers(splits, add, tree.root, findings)
    return Layout(format, tree.root, readers, findings, lists.names, lists.notes, orphans)


def find_pairs(
    tree: Tree, format: Format, labels: Sequence[Path], findings: Findings
) -> tuple[list[Pair], dict[str, list[Path]]]:
    """All pairs, and each split's label files without an image."""
    image_name = {"voc": voc.image_name, "labelme": labelme.image_name}.get(format, lambda _: "")
    pairs, orphans = pair_labels(tree, labels, image_name, findings)
    if format == "yolo":
        pairs += background_pairs(tree, pairs)
    elif format == "labelme":
        pairs += [Pair(label, label) for label in orphans if labelme.embeds_image(label)]
    paired = {pair.image for pair in pairs}
    orphans = [label for label in orphans if label not in paired]
    findings.add("no_image", *orphans)
    findings.add("unlabelled", *(image for image in tree.images if image not in paired))
    if format == "yolo":
        pairs = without_non_photographs(pairs, findings)
    # To find the split of a missing image, its label file takes its place.
    lost = {Pair(label, label): label for label in without_backups(orphans, pairs)}
    with_lost = assign_splits(tree, [*pairs, *lost], Findings()) if lost else {}
    return pairs, {
        split: [lost[pair] for pair in members if pair in lost]
        for split, members in with_lost.items()
    }


def split_readers(
    splits: Mapping[str, Sequence[Pair]], add: AddImage, root: Path, findings: Findings
) -> dict[str, Reader]:
    """A reader for each split. Folders without any label file are reported: it may be a mistake."""
    pairs = [pair for members in splits.values() for pair in members]
    labelled = {image.parent for image, label in pairs if label}
    folders = filter(Path.is_dir, sorted({pair.image.parent for pair in pairs} - labelled))
    findings.add("no_labels", *(os.path.relpath(folder, root) for folder in folders))
    return {split: partial(_read, add, pairs) for split, pairs in splits.items()}


def _read(
    add: AddImage, pairs: Sequence[Pair], findings: Findings, columns: ColumnTypes
) -> LabelTable:
    builder = TableBuilder(columns)
    for image, label in sorted(pairs, key=lambda pair: str(pair.image)):
        with findings.collecting():
            add(image, label, builder, findings)
    return builder.finish()
