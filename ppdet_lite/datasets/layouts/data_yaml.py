"""YOLO's data.yaml, whose paths are seldom right on another computer."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from ppdet_lite.config import parse_yaml
from ppdet_lite.datasets import yolo
from ppdet_lite.datasets.classes import clean_name, text_lines
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts.class_lists import ClassLists
from ppdet_lite.datasets.layouts.layout import Layout
from ppdet_lite.datasets.layouts.pairing import (
    Pair,
    note_bare_folders,
    pair_up,
    split_up,
    with_background,
)
from ppdet_lite.datasets.layouts.per_image import label_files, read_pairs
from ppdet_lite.datasets.layouts.tree import (
    IMAGE_FOLDERS,
    SPLIT_WORDS,
    Tree,
    by_folder,
    by_stem,
    mentions,
    split_named,
)
from ppdet_lite.datasets.paths import FileFinder, folded
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text

MAX_BYTES = 4 << 20
_ROBOFLOW_NOTE = "Paths such as '../train/images' are read beside the YAML file, as Roboflow means."


def is_data_yaml(file: Path) -> bool:
    is_usual = file.stem.lower() in ("data", "dataset")
    alternatives = [[b"names", b"train:"], [b"names", b"val:"], [b"names:", b"nc:"]]
    is_ours = mentions(file, [b"TrainDataset"], [b"_BASE_"])
    return not is_ours and mentions(file, *alternatives, *([[b"names"]] if is_usual else []))


def yaml_layout(file: Path) -> Layout:
    content, findings = _content(file), Findings()
    names, base = _names(content, file), _base(file, content.get("path"))
    notes: list[str] = []
    splits: dict[str, list[Pair]] = {}
    for key, entries in content.items():
        if (split := SPLIT_WORDS.get(key.lower())) and not _is_null(entries):
            pairs = []
            for entry in entries if isinstance(entries, list) else [entries]:
                stated = _normal(base or file.parent, str(entry))
                if path := _located(file, base, str(entry)):
                    if path != stated and path == _normal(
                        file.parent, str(entry).removeprefix("../")
                    ):
                        notes = [_ROBOFLOW_NOTE]
                    elif path != stated:
                        findings.add("yaml_path", f"'{entry}'")
                    pairs += _pairs_in(path, base or file.parent, findings)
                elif split == "train":
                    raise DataError(
                        f"{file}: '{key}' is '{entry}', which does not exist. "
                        "Make it a folder of images or a list of them, "
                        f"relative to {base or 'that file'}."
                    )
                else:
                    findings.add("no_split", f"{key}: {entry}")
            if any(pair.label for pair in pairs) or (pairs and split == "train"):
                splits[split] = list(dict.fromkeys(pairs))
            elif pairs:
                findings.add("no_split", key)
    if "train" in splits and set(splits.get("val", ())) == set(splits["train"]):
        findings.add("val_is_train", str(file))
        del splits["val"]
    if not splits:
        tree = Tree.of(file.parent)
        pairs = pair_up(tree, label_files(tree, "yolo"), findings)
        splits = split_up(tree, with_background(tree, pairs, findings), findings)
    note_bare_folders(splits, file.parent, findings)
    lists = None
    if not names:
        folders = (label.parent for pairs in splits.values() for _, label in pairs if label)
        lists = ClassLists(Tree.of(file.parent), folders, numbered=True)
        names, notes = lists.names, notes + lists.notes
    names_for = lists.names_for if lists else lambda folder: names
    add = partial(yolo.add_image, names_for, keypoints="kpt_shape" in content)
    readers = {split: partial(read_pairs, add, pairs) for split, pairs in splits.items()}
    return Layout("yolo", file.parent, readers, findings, names, notes)


def _content(file: Path) -> dict[str, Any]:
    """All values as text, since `no` and `007` are class names here."""
    text = read_text(file, DataError, max_bytes=MAX_BYTES)
    parse_yaml(text, str(file))  # for its limits and its messages
    content = yaml.load(text, yaml.BaseLoader)
    if not isinstance(content, dict):
        raise DataError(f"{file} must hold the keys 'train', 'val' and 'names'.")
    return content


def _is_null(value: Any) -> bool:
    return not value or value in ("null", "~", "None")


def _names(content: dict[str, Any], file: Path) -> tuple[str, ...]:
    names = content.get("names") or []
    if isinstance(names, dict):
        if set(names) != set(map(str, range(len(names)))):
            raise DataError(f"{file}: the keys of 'names' must count from 0, without gaps.")
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(one, str) and one for one in names):
        raise DataError(f"{file}: 'names' must be a list of class names, such as [cat, dog].")
    count = content.get("nc")
    if names and not _is_null(count) and str(count).removesuffix(".0") != str(len(names)):
        raise DataError(f"{file}: 'nc' is {count}, but 'names' has {len(names)}. Mend one.")
    return tuple(map(clean_name, names))


def _normal(folder: Path, written: str) -> Path:
    """Links are not followed: the labels lie beside a link to the images, not beside its target."""
    return Path(os.path.normpath(folder / written.replace("\\", "/")))


def _base(file: Path, stated: Any) -> Path | None:
    """The folder that `path` names, if it is on this computer."""
    if _is_null(stated):
        return None
    return base if (base := _normal(file.parent, str(stated))).is_dir() else None


def _located(file: Path, base: Path | None, entry: str) -> Path | None:
    """With no base, beside the file first: Roboflow's `../train` may be another data set's."""
    stated = _normal(base or file.parent, entry)
    if stated.exists() and (
        base or Path(entry).is_absolute() or stated.is_relative_to(file.parent)
    ):
        return stated
    finder = FileFinder(base or file.parent)
    found = next(filter(None, map(finder.in_any_case, _endings(entry))), None)
    if found or base:
        return found
    return next(filter(Path.exists, [stated, _normal(file.parent.parent, entry)]), None)


def _endings(entry: str) -> Iterator[tuple[str, ...]]:
    """Ever shorter ends of a path, as long as they keep the word that names its split."""
    written = PureWindowsPath(entry.strip())
    parts = tuple(part for part in written.parts[bool(written.anchor) :] if part != "..")
    named = [index for index, part in enumerate(parts) if split_named(part)]
    for start in range(named[-1] + 1 if named else max(len(parts), 1)):
        yield parts[start:]


def _pairs_in(path: Path, root: Path, findings: Findings) -> list[Pair]:
    """An image without a label file is background."""
    images = Tree.of(path).images if path.is_dir() else list(_listed(path, root))
    pairs = []
    for folder, members in by_folder(images).items():
        tree = Tree(folder, [*members, *_label_texts(folder, members)])
        labels = by_stem(tree.ending(".txt"))
        for image in members:
            namesakes = labels.get(folded(image.stem), [])
            exact = [label for label in namesakes if label.stem == image.stem]
            pairs.append(Pair(image, next(iter(exact or namesakes), None)))
        if path.is_dir():
            taken = {pair.label for pair in pairs[-len(members) :]}
            for label in sorted(set(label_files(tree, "yolo")) - taken):
                findings.add("no_image", str(label))
    return pairs


def _label_texts(folder: Path, images: Sequence[Path]) -> list[Path]:
    """The text files of the first folder that has one for any of the images."""
    stems, strays = by_stem(images), list[Path]()
    for candidate in filter(None, _label_folders(folder)):
        texts = list(candidate.glob("[!.]*.[tT][xX][tT]"))
        if any(folded(text.stem) in stems for text in texts):
            return texts
        strays = strays or texts
    return strays


def _label_folders(images: Path) -> Iterator[Path | None]:
    """`labels` in place of the last `images` in the path, or within it; else the folder itself."""
    for folder in dict.fromkeys([images, images.resolve()]):
        parts = folder.parts
        for name in ("labels", "annotations"):
            for at in reversed(range(1, len(parts))):
                if parts[at].lower() in IMAGE_FOLDERS:
                    yield FileFinder(Path(*parts[:at])).in_any_case((name, *parts[at + 1 :]))
            yield FileFinder(folder).in_any_case((name,))
            yield FileFinder(folder.parent).in_any_case((name, folder.name))
            yield folder


def _listed(file: Path, root: Path) -> Iterator[Path]:
    finders = [FileFinder(file.parent), FileFinder(root)]
    for _, line in text_lines(file):
        guesses = (finder.in_any_case(end) for end in _endings(line) for finder in finders)
        found = finders[0].find(line) or next(filter(None, guesses), None)
        yield Path(os.path.normpath(found or finders[0].stated(line)))
