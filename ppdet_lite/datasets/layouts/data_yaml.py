"""YOLO's data.yaml, whose paths are seldom right on another computer."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from ppdet_lite.config import parse_yaml
from ppdet_lite.datasets import yolo
from ppdet_lite.datasets.classes import clean_name, text_lines
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts.layout import Layout
from ppdet_lite.datasets.layouts.pairing import Pair, pair_up, split_up, unlabelled_beside
from ppdet_lite.datasets.layouts.per_image import class_lists, label_files, read_pairs
from ppdet_lite.datasets.layouts.tree import SPLIT_WORDS, Tree, by_stem, mentions, split_named
from ppdet_lite.datasets.paths import FileFinder, folded
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text

MAX_BYTES = 4 << 20
_IMAGE_FOLDERS = ("images", "image", "jpegimages", "imgs")


def is_data_yaml(file: Path) -> bool:
    is_usual = file.stem.lower() in ("data", "dataset")
    alternatives = [[b"names", b"train:"], [b"names", b"val:"], [b"names:", b"nc:"]]
    is_ours = mentions(file, [b"TrainDataset"], [b"_BASE_"])
    return not is_ours and mentions(file, *alternatives, *([[b"names"]] if is_usual else []))


def yaml_layout(file: Path) -> Layout:
    content, findings = _content(file), Findings()
    names = _names(content, file)
    splits: dict[str, list[Pair]] = {}
    for key, entries in content.items():
        if (split := SPLIT_WORDS.get(key.lower())) and not _is_null(entries):
            pairs = []
            for entry in entries if isinstance(entries, list) else [entries]:
                if path := _located(file, content.get("path"), str(entry), findings):
                    pairs += _pairs_in(path, file.parent, findings)
                elif split == "train":
                    raise DataError(
                        f"{file}: '{key}' is '{entry}', which does not exist. "
                        "Make it a folder of images or a list of them, relative to that file."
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
        pairs += [Pair(image, None) for image in unlabelled_beside(tree, pairs)]
        splits = split_up(tree, pairs, findings)
    names_for = (lambda folder: names) if names else class_lists(Tree.of(file.parent))
    add = partial(yolo.add_image, names_for, keypoints="kpt_shape" in content)
    readers = {split: partial(read_pairs, add, pairs) for split, pairs in splits.items()}
    return Layout("yolo", file.parent, readers, findings, names_for(file.parent))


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


def _located(file: Path, base: Any, entry: str, findings: Findings) -> Path | None:
    """Beside the file first: Roboflow's `../train` may well exist, and be another data set's."""
    base = "" if _is_null(base) else str(base)
    stated = (file.parent / base.replace("\\", "/") / entry.replace("\\", "/")).resolve()
    if stated.exists() and (Path(entry).is_absolute() or stated.is_relative_to(file.parent)):
        return stated
    finder = FileFinder(file.parent)
    found = next(filter(None, map(finder.in_any_case, _endings(entry))), None)
    if stated.exists() and (found is None or (base and Path(base).is_absolute())):
        return stated
    if found and not base:
        findings.add("yaml_path", f"'{entry}'")
    return found or next(filter(Path.exists, [file.parent.parent / entry]), None)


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
    folders: dict[Path, list[Path]] = {}
    for image in images:
        folders.setdefault(image.parent, []).append(image)
    pairs = []
    for folder, members in folders.items():
        tree = Tree(folder, [*members, *_label_folder(folder).glob("[!.]*.[tT][xX][tT]")])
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


def _label_folder(images: Path) -> Path:
    """`labels` in place of the last `images` in the path, or within it; else the folder itself."""
    parts = images.parts
    guesses = [
        FileFinder(Path(*parts[:at])).in_any_case(("labels", *parts[at + 1 :]))
        for at in reversed(range(1, len(parts)))
        if parts[at].lower() in _IMAGE_FOLDERS
    ]
    guesses.append(FileFinder(images).in_any_case(("labels",)))
    guesses.append(FileFinder(images.parent).in_any_case(("labels", images.name)))
    return next(filter(None, guesses), images)


def _listed(file: Path, root: Path) -> Iterator[Path]:
    finders = [FileFinder(file.parent), FileFinder(root)]
    for _, line in text_lines(file):
        guesses = (finder.in_any_case(end) for end in _endings(line) for finder in finders)
        found = finders[0].find(line) or next(filter(None, guesses), None)
        yield Path(os.path.normpath(found or finders[0].stated(line)))
