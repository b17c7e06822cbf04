"""The layout in YOLO's data.yaml, whose paths were often written for another computer."""

from __future__ import annotations

import itertools
import os
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from ppdet_lite.config import parse_yaml
from ppdet_lite.datasets.classes import clean_name
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.label_files import text_lines
from ppdet_lite.datasets.layouts.backgrounds import without_non_photographs
from ppdet_lite.datasets.layouts.class_files import is_class_list
from ppdet_lite.datasets.layouts.class_lists import ClassLists
from ppdet_lite.datasets.layouts.layout import Layout
from ppdet_lite.datasets.layouts.pairing import Pair, refuse_differing, without_backups
from ppdet_lite.datasets.layouts.per_image import find_label_files, find_pairs, split_readers
from ppdet_lite.datasets.layouts.split_lists import assign_splits
from ppdet_lite.datasets.layouts.tree import (
    IMAGE_FOLDERS,
    SPLIT_WORDS,
    Tree,
    by_folder,
    by_stem,
    contains_words,
    label_keys,
    split_in_name,
)
from ppdet_lite.datasets.paths import FileFinder, ListFolder, image_stem
from ppdet_lite.datasets.readers import yolo
from ppdet_lite.errors import DataError, UserError
from ppdet_lite.files import read_text

_MAX_BYTES = 4 << 20
_SPELLINGS = (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(sum(_SPELLINGS, ()))})(?![a-z])", re.IGNORECASE)
_NOT_IN_PATHS = re.compile("[\0\ud800-\udfff]")
_ROBOFLOW_NOTE = "Paths such as '../train/images' are read beside the YAML file, as Roboflow means."


def is_data_yaml(file: Path) -> bool:
    alternatives = [[b"names", b"train:"], [b"names", b"val:"], [b"names:", b"nc:"]]
    if file.stem.lower() in ("data", "dataset"):
        alternatives.append([b"names"])
    is_our_config = contains_words(file, [b"TrainDataset"], [b"_BASE_"])
    return not is_our_config and contains_words(file, *alternatives)


class DataYaml:
    """Finds the images and label files of a data.yaml. `scanned` are trees to reuse."""

    def __init__(self, file: Path, list_folder: ListFolder, *scanned: Tree) -> None:
        self._file, self._content = file, _parse(file)
        self._list_folder, self._trees = list_folder, {tree.root: tree for tree in scanned}
        self._base = _base_folder(self._content, file)
        self._finder = FileFinder(self._base or file.parent, list_folder)
        self._findings, self._notes = Findings(), list[str]()

    def layout(self) -> Layout:
        root, findings = self._file.parent, self._findings
        names = _class_names(self._content, self._file)
        splits, orphans = self._listed_splits()
        if splits:
            findings.add("no_image", *dict.fromkeys(itertools.chain(*orphans.values())))
        else:
            tree = self._tree(root)
            pairs, orphans = find_pairs(tree, "yolo", find_label_files(tree, "yolo"), findings)
            splits = assign_splits(tree, pairs, findings)
        files = [label for pairs in splits.values() for _, label in pairs if label]
        stated = {self._file: names, **self._other_names(files)} if names else {}
        tree = self._class_list_tree(files) if names else self._tree(root)
        lists = ClassLists.for_numbers(tree, files, findings, stated)
        if not names:
            names, self._notes = lists.names, self._notes + lists.notes
        reader = yolo.YoloReader(lists.names_for, files, self._file, self._content)
        readers = split_readers(splits, reader.add_image, root, findings)
        special = (tree.findings.get("not_a_file") for tree in self._trees.values())
        findings.add("not_a_file", *dict.fromkeys(itertools.chain(*special)))
        return Layout("yolo", root, readers, findings, names, self._notes, orphans)

    def _other_names(self, labels: Sequence[Path]) -> dict[Path, tuple[str, ...]]:
        """The class names of other YAML files that could be meant for the same images."""
        found, own = {}, _training_paths(self._content)
        for file in self._files_above(labels, self._file.parent):
            if file.suffix.lower() in (".yaml", ".yml") and is_data_yaml(file):
                with suppress(UserError):
                    content = _parse(file)
                    base = _base_folder(content, file) or self._finder.folder
                    if base == self._finder.folder and _training_paths(content) <= own:
                        found[file] = _class_names(content, file)
        return found

    def _class_list_tree(self, labels: Sequence[Path]) -> Tree:
        """The class lists among the data. The file's own folder may hold much else."""
        scanned = (file for tree in self._trees.values() for file in tree.files)
        files = set(filter(is_class_list, itertools.chain(scanned, self._files_above(labels))))
        return Tree(self._file.parent, [*sorted(files), *labels])

    def _files_above(self, labels: Sequence[Path], *more: Path) -> Iterator[Path]:
        """The files in the labels' folders, in those above them within the data, and in `more`."""
        folders = set(by_folder(labels))
        parents = {parent for folder in folders for parent in folder.parents}
        folders.update(more, (one for one in parents if one.is_relative_to(self._finder.folder)))
        for folder in sorted(folders):
            entries = self._list_folder(folder).items()
            yield from (folder / one for one, kind in entries if kind == "file" and one[0] != ".")

    def _listed_splits(self) -> tuple[dict[str, list[Pair]], dict[str, list[Path]]]:
        """The pairs of each split that the file lists, and its label files without an image."""
        entries: dict[str, list[tuple[str, str]]] = {}
        for key, value in self._content.items():
            if (split := SPLIT_WORDS.get(key.lower())) and not _is_null(value):
                values = value if isinstance(value, list) else [value]
                paths = (_require_path(str(one), self._file) for one in values)
                entries.setdefault(split, []).extend((key, path) for path in paths)
        splits, orphans, located = {}, {}, list[Path]()
        for split, members in entries.items():
            images, folders = list[Path](), []
            for key, entry in members:
                path, written = self._locate(entry), _normalize(self._finder.folder, entry)
                if image_stem(entry) != entry and not (path and path.is_dir()):
                    images.append(Path(path or self._finder.find(entry) or written))
                    continue
                if path:
                    images += self._images_in(path)
                    located.append(path)
                elif split == "train":
                    raise DataError(
                        f"{self._file}: '{key}' is '{entry}', which does not exist. Make it a "
                        f"folder of images or a list of them, relative to {self._finder.folder}."
                    )
                else:
                    self._findings.add("no_split", f"{key}: {entry}")
                if not (path and path.is_file()):
                    folders.append(path or written)
            pairs = without_non_photographs(list(self._pair(images)), self._findings)
            orphans[split] = self._orphan_labels(folders, pairs)
            if any(pair.label for pair in pairs) or (pairs and split == "train"):
                splits[split] = list(dict.fromkeys(pairs))
            elif pairs:
                self._findings.add("no_split", key)
        if "train" in splits and set(splits.get("val", ())) == set(splits["train"]):
            self._findings.add("val_is_train", self._file)
            del splits["val"]
        self._report_unlisted(located, splits)
        return splits, orphans

    def _report_unlisted(self, located: Sequence[Path], splits: Mapping[str, list[Pair]]) -> None:
        """Report the labelled images of a folder such as `valid`, if the file names only `val`."""
        root, find = self._finder.folder, self._finder.in_any_case
        inside = (str(path.relative_to(root)) for path in located if path.is_relative_to(root))
        guesses = (_SPLIT_WORD.sub(word, path) for path in inside for word in _SPELLINGS[1])
        others = filter(None, (find(Path(guess).parts) for guess in guesses))
        known = {path.resolve() for path in located}
        folders = [one for one in dict.fromkeys(others) if one.resolve() not in known]
        pairs = self._pair([image for one in folders for image in self._images_in(one)])
        if labelled := [image for image, label in pairs if label]:
            listed = {pair.image for members in splits.values() for pair in members}
            self._findings.add("unlisted", *(image for image in labelled if image not in listed))

    def _images_in(self, path: Path) -> list[Path]:
        return self._tree(path).images if path.is_dir() else list(self._listed(path))

    def _tree(self, folder: Path) -> Tree:
        if folder not in self._trees:
            self._trees[folder] = Tree.scan(folder, self._list_folder)
        return self._trees[folder]

    def _locate(self, entry: str) -> Path | None:
        """Without a base, look beside the file first: `../train` may belong to another data set."""
        root, written = self._file.parent, _normalize(self._finder.folder, entry)
        is_trusted = self._base or Path(entry).is_absolute() or written.is_relative_to(root)
        if is_trusted and self._has_content(written):
            return written
        tails = (tail for one in _spellings(entry) for tail in _path_tails(one))
        guesses = list(filter(None, map(self._finder.in_any_case, tails)))
        if is_trusted and written.exists():  # an empty `val` gives way only to its `valid`
            guesses = [written, *(one for one in guesses if len(one.parts) == len(written.parts))]
        found = next(itertools.chain(filter(self._has_content, guesses), guesses), None)
        if not found and not self._base:
            found = next(filter(Path.exists, [written, _normalize(root.parent, entry)]), None)
        if found and found != written:
            if found == _normalize(root, entry.removeprefix("../")):
                self._notes = [_ROBOFLOW_NOTE]
            else:
                self._findings.add("yaml_path", f"'{entry}'")
        return found

    def _has_content(self, path: Path) -> bool:
        return path.is_file() or bool(self._list_folder(path))

    def _listed(self, file: Path) -> Iterator[Path]:
        """The images in a list such as train.txt."""
        beside = FileFinder(file.parent, self._list_folder)
        finders = [beside, self._finder]
        for number, line in text_lines(file):
            _require_path(line, f"{file}:{number}")
            guesses = (finder.in_any_case(tail) for tail in _path_tails(line) for finder in finders)
            found = beside.find(line) or next(filter(None, guesses), None)
            yield Path(os.path.normpath(found or beside.as_written(line)))

    def _pair(self, images: Sequence[Path]) -> Iterator[Pair]:
        """Use the first label folder that has a file for any of a folder's images."""
        for folder, members in by_folder(images).items():
            stems = {key for image in members for key in label_keys(image)}
            candidates = (by_stem(self._text_files(one)) for one in self._label_folders(folder))
            labels = next((one for one in candidates if not stems.isdisjoint(one)), {})
            for image in members:
                matches = [label for key in label_keys(image) for label in labels.get(key, ())]
                exact = [label for label in matches if label.stem in (image.stem, image.name)]
                refuse_differing(exact or matches, image)
                yield Pair(image, next(iter(exact or matches), None))

    def _orphan_labels(self, image_folders: Sequence[Path], pairs: Sequence[Pair]) -> list[Path]:
        """Label files without an image, even where the whole image folder is empty or missing."""
        used, texts = {label for _, label in pairs if label}, set[Path]()
        for folder in image_folders:
            candidates = filter(Path.is_dir, self._label_folders(folder))
            found = [files for one in candidates if (files := self._tree(one).with_suffix(".txt"))]
            in_use = (files for files in found if not used.isdisjoint(files))
            texts.update(next(itertools.chain(in_use, found), ()))
        unused = Tree(self._file.parent, sorted(texts - used))
        return without_backups(find_label_files(unused, "yolo"), pairs)

    def _text_files(self, folder: Path) -> list[Path]:
        names = (name for name, kind in self._list_folder(folder).items() if kind == "file")
        return [folder / name for name in names if name.lower().endswith(".txt") and name[0] != "."]

    def _label_folders(self, images: Path) -> list[Path]:
        """Where the labels of a folder of images may be, the most likely first."""
        find, guesses = self._finder.in_any_case, list[Path | None]()
        for folder in dict.fromkeys([images, images.resolve()]):
            parts = folder.parts
            for name in ("labels", "annotations"):
                for at in reversed(range(1, len(parts))):
                    if parts[at].lower() in IMAGE_FOLDERS:
                        tails = (Path(one).parts for one in _spellings("/".join(parts[at + 1 :])))
                        guesses += (find((name, *tail), Path(*parts[:at])) for tail in tails)
                guesses += [find((name,), folder), find((name, folder.name), folder.parent), folder]
        return list(filter(None, guesses))


def _parse(file: Path) -> dict[str, Any]:
    """All values stay text, since `no` and `007` are class names here."""
    text = read_text(file, DataError, max_bytes=_MAX_BYTES)
    parse_yaml(text, str(file))  # for its limits and its error messages
    content = yaml.load(text, yaml.BaseLoader)
    if not isinstance(content, dict):
        raise DataError(f"{file} must hold the keys 'train', 'val' and 'names'.")
    return content


def _base_folder(content: dict[str, Any], file: Path) -> Path | None:
    """The folder that `path` names, if it is on this computer."""
    if _is_null(written := content.get("path")):
        return None
    base = _normalize(file.parent, _require_path(str(written), file))
    return base if base.is_dir() else None


def _training_paths(content: dict[str, Any]) -> set[tuple[str, ...]]:
    value = content.get("train") or []
    return {next(_path_tails(str(one))) for one in (value if isinstance(value, list) else [value])}


def _is_null(value: Any) -> bool:
    return not value or value in ("null", "~", "None")


def _class_names(content: dict[str, Any], file: Path) -> tuple[str, ...]:
    names = content.get("names") or []
    if isinstance(names, dict):
        if set(names) != set(map(str, range(len(names)))):
            raise DataError(f"{file}: the keys of 'names' must count from 0, without gaps.")
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(one, str) and one for one in names):
        raise DataError(f"{file}: 'names' must be a list of class names, none of them blank.")
    count = content.get("nc")
    if names and not _is_null(count) and str(count).removesuffix(".0") != str(len(names)):
        raise DataError(f"{file}: 'nc' is {count}, but 'names' has {len(names)}. Fix one.")
    return tuple(map(clean_name, names))


def _normalize(folder: Path, written: str) -> Path:
    """Links are not resolved: labels are beside a link to the images, not beside its target."""
    return Path(os.path.normpath(folder / written.replace("\\", "/")))


def _require_path(written: str, place: object) -> str:
    """The system raises an error for such text, and not just that there is no such file."""
    names = re.split(rb"[/\\]", path := written.encode(errors="replace"))
    if _NOT_IN_PATHS.search(written) or len(path) > 2048 or max(map(len, names)) > 255:
        raise DataError(f"{place}: {reprlib.repr(written)} cannot be a path. Correct it.")
    return written


def _spellings(path: str) -> list[str]:
    """The path, and then the same with other words for its split, such as `valid` for `val`."""
    paths = [path]
    for match in list(_SPLIT_WORD.finditer(path))[-1:]:
        words = next(words for words in _SPELLINGS if match[0].lower() in words)
        paths += (path[: match.start()] + word + path[match.end() :] for word in words)
    return list(dict.fromkeys(paths))


def _path_tails(entry: str) -> Iterator[tuple[str, ...]]:
    """The path without more and more leading parts, but always with the name of its split."""
    written = PureWindowsPath(entry.strip())
    parts = tuple(part for part in written.parts[bool(written.anchor) :] if part != "..")
    named = [index for index, part in enumerate(parts) if split_in_name(part)]
    for start in range(named[-1] + 1 if named else max(len(parts), 1)):
        yield parts[start:]
