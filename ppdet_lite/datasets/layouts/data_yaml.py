"""YOLO's data.yaml, whose paths are seldom right on another computer."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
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
    strays_by_split,
    with_background,
    without_copies,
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
from ppdet_lite.datasets.paths import FileFinder, ListFolder, folded
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text

MAX_BYTES = 4 << 20
_ROBOFLOW_NOTE = "Paths such as '../train/images' are read beside the YAML file, as Roboflow means."


def is_data_yaml(file: Path) -> bool:
    is_usual = file.stem.lower() in ("data", "dataset")
    alternatives = [[b"names", b"train:"], [b"names", b"val:"], [b"names:", b"nc:"]]
    is_ours = mentions(file, [b"TrainDataset"], [b"_BASE_"])
    return not is_ours and mentions(file, *alternatives, *([[b"names"]] if is_usual else []))


def yaml_layout(file: Path, list_folder: ListFolder, tree: Tree | None = None) -> Layout:
    """`tree` holds the files round it, if they are listed already."""
    content, findings, finder = _content(file), Findings(), FileFinder(file.parent, list_folder)
    tree_of = cache(partial(_tree_of, list_folder, tree, findings))
    findings.extend(tree.findings if tree else Findings())
    names, base = _names(content, file), _base(file, content.get("path"))
    notes: list[str] = []
    splits: dict[str, list[Pair]] = {}
    strays: dict[str, list[Path]] = {}
    for key, entries in content.items():
        if (split := SPLIT_WORDS.get(key.lower())) and not _is_null(entries):
            pairs, folders = [], []
            for entry in entries if isinstance(entries, list) else [entries]:
                stated = _normal(base or file.parent, str(entry))
                if path := _located(file, base, str(entry), list_folder):
                    if path != stated and path == _normal(
                        file.parent, str(entry).removeprefix("../")
                    ):
                        notes = [_ROBOFLOW_NOTE]
                    elif path != stated:
                        findings.add("yaml_path", f"'{entry}'")
                    listed = _listed(path, base or file.parent, list_folder)
                    pairs += _paired(tree_of(path).images if path.is_dir() else [*listed], finder)
                elif split == "train":
                    raise DataError(
                        f"{file}: '{key}' is '{entry}', which does not exist. "
                        "Make it a folder of images or a list of them, "
                        f"relative to {base or 'that file'}."
                    )
                else:
                    findings.add("no_split", f"{key}: {entry}")
                if not (path and path.is_file()):
                    folders.append(path or stated)
            strays[split] = _labels_without_image(folders, pairs, finder, tree_of)
            if any(pair.label for pair in pairs) or (pairs and split == "train"):
                splits[split] = list(dict.fromkeys(pairs))
            elif pairs:
                findings.add("no_split", key)
    if "train" in splits and set(splits.get("val", ())) == set(splits["train"]):
        findings.add("val_is_train", str(file))
        del splits["val"]
    if splits:
        for label in dict.fromkeys(label for labels in strays.values() for label in labels):
            findings.add("no_image", str(label))
    else:
        tree = tree_of(file.parent)
        pairs = with_background(tree, pair_up(tree, label_files(tree, "yolo"), findings), findings)
        splits, strays = split_up(tree, pairs, findings), strays_by_split(tree, pairs, findings)
    note_bare_folders(splits, file.parent, findings)
    lists = None
    if not names:
        folders = [label.parent for pairs in splits.values() for _, label in pairs if label]
        lists = ClassLists(tree_of(file.parent), folders, numbered=True)
        names, notes = lists.names, notes + lists.notes
    names_for = lists.names_for if lists else lambda folder: names
    add = partial(yolo.add_image, names_for, keypoints="kpt_shape" in content)
    readers = {split: partial(read_pairs, add, pairs) for split, pairs in splits.items()}
    return Layout("yolo", file.parent, readers, findings, names, notes, strays)


def _tree_of(list_folder: ListFolder, known: Tree | None, findings: Findings, folder: Path) -> Tree:
    if known and known.root == folder:
        return known
    tree = Tree.of(folder, list_folder)
    for path in tree.findings.places.get("not_a_file", []):
        if path not in findings.places.get("not_a_file", []):
            findings.add("not_a_file", path)
    return tree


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


def _located(file: Path, base: Path | None, entry: str, list_folder: ListFolder) -> Path | None:
    """With no base, beside the file first: Roboflow's `../train` may be another data set's."""
    stated = _normal(base or file.parent, entry)
    if stated.exists() and (
        base or Path(entry).is_absolute() or stated.is_relative_to(file.parent)
    ):
        return stated
    finder = FileFinder(base or file.parent, list_folder)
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


def _paired(images: Sequence[Path], finder: FileFinder) -> list[Pair]:
    """An image without a label file is background."""
    pairs = []
    for folder, members in by_folder(images).items():
        labels = by_stem(_label_texts(folder, members, finder))
        for image in members:
            namesakes = labels.get(folded(image.stem), [])
            exact = [label for label in namesakes if label.stem == image.stem]
            pairs.append(Pair(image, next(iter(exact or namesakes), None)))
    return pairs


def _labels_without_image(
    folders: Sequence[Path],
    pairs: Sequence[Pair],
    finder: FileFinder,
    tree_of: Callable[[Path], Tree],
) -> list[Path]:
    """Also those for a folder of images that is empty or gone, which no pair leads to."""
    used = {label for _, label in pairs if label}
    texts = set[Path]()
    for folder in folders:
        candidates = filter(Path.is_dir, filter(None, _label_folders(folder, finder)))
        found = [files for one in candidates if (files := tree_of(one).ending(".txt"))]
        in_use = (files for files in found if not used.isdisjoint(files))
        texts.update(next(itertools.chain(in_use, found), ()))
    unused = sorted(texts - used)
    return without_copies(label_files(Tree(finder.folder, unused), "yolo"), pairs)


def _label_texts(folder: Path, images: Sequence[Path], finder: FileFinder) -> list[Path]:
    """The text files of the first folder that has one for any of the images."""
    stems = by_stem(images)
    for candidate in filter(None, _label_folders(folder, finder)):
        texts = _texts_in(candidate, finder.list_folder)
        if any(folded(text.stem) in stems for text in texts):
            return texts
    return []


def _texts_in(folder: Path, list_folder: ListFolder) -> list[Path]:
    names = (name for name, kind in list_folder(folder).items() if kind == "file")
    return [folder / name for name in names if name.lower().endswith(".txt") and name[0] != "."]


def _label_folders(images: Path, finder: FileFinder) -> Iterator[Path | None]:
    """`labels` in place of the last `images` in the path, or within it; else the folder itself."""
    for folder in dict.fromkeys([images, images.resolve()]):
        parts = folder.parts
        for name in ("labels", "annotations"):
            for at in reversed(range(1, len(parts))):
                if parts[at].lower() in IMAGE_FOLDERS:
                    yield finder.in_any_case((name, *parts[at + 1 :]), Path(*parts[:at]))
            yield finder.in_any_case((name,), folder)
            yield finder.in_any_case((name, folder.name), folder.parent)
            yield folder


def _listed(file: Path, root: Path, list_folder: ListFolder) -> Iterator[Path]:
    finders = [FileFinder(file.parent, list_folder), FileFinder(root, list_folder)]
    for _, line in text_lines(file):
        guesses = (finder.in_any_case(end) for end in _endings(line) for finder in finders)
        found = finders[0].find(line) or next(filter(None, guesses), None)
        yield Path(os.path.normpath(found or finders[0].stated(line)))
