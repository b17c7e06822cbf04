"""For formats with a label file for each image: which labels which, and in what split."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from ppdet_lite.datasets.classes import text_lines
from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.layouts.namesakes import Namesakes
from ppdet_lite.datasets.layouts.tree import (
    IMAGE_FOLDERS,
    SPLIT_WORDS,
    SPLITS,
    Tree,
    by_folder,
    by_stem,
    nearness,
    place,
)
from ppdet_lite.datasets.paths import IMAGE_SUFFIXES, folded
from ppdet_lite.errors import DataError

_SUFFIXES = "|".join(map(re.escape, (*IMAGE_SUFFIXES, ".xml", ".json", ".txt")))
_FIRST_FILE = re.compile(rf'"?(.+?)(?:{_SUFFIXES})"?(?:[\s,;].*)?', re.IGNORECASE)
_OTHER_TASKS = ("layout", "segmentation", "action")  # the folders beside VOC's ImageSets/Main


class Pair(NamedTuple):
    image: Path
    label: Path | None  # None: a background image


def pair_up(
    tree: Tree,
    labels: Sequence[Path],
    findings: Findings,
    stated_image: Callable[[Path], str] = lambda label: "",
) -> list[Pair]:
    """Each label file with the image of the same name, or else the one that it names itself.

    The name inside comes second because people rename both files and leave it as it was.
    """
    by_place: dict[tuple[str, tuple[str, ...]], list[Path]] = {}
    for image in tree.images:
        by_place.setdefault((folded(image.stem), place(image.parent)), []).append(image)
    pairs, strays = [], []
    for label in labels:
        if near := by_place.get((folded(label.stem), place(label.parent))):
            beside = [image for image in near if image.parent == label.parent]
            pairs.append(Pair(_only(beside or near, label, stated_image), label))
        else:
            strays.append(label)

    def fitting_splits(image: Path) -> Sequence[str | None]:
        split = tree.split_of(image.parent)
        return (None, split) if split else (None, *SPLITS)

    taken = {pair.image for pair in pairs}
    free = Namesakes(by_stem(one for one in tree.images if one not in taken), fitting_splits)
    for label in strays:
        split = tree.split_of(label.parent)
        for stem in _stems(label, stated_image):
            if near := free.nearest(stem, label, [split]):
                same_split = [image for image in near if tree.split_of(image.parent) == split]
                pairs.append(Pair(_only(same_split or near, label, stated_image), label))
                break
        else:
            findings.add("no_image", str(label))
    return _once_each(pairs, findings)


def _stems(label: Path, stated_image: Callable[[Path], str]) -> Iterator[str]:
    yield folded(label.stem)
    if label.stem.lower().endswith(IMAGE_SUFFIXES):
        yield folded(Path(label.stem).stem)
    yield folded(PureWindowsPath(stated_image(label)).stem)


def _only(images: list[Path], label: Path, stated_image: Callable[[Path], str]) -> Path:
    if len(images) > 1:
        exact = [image for image in images if image.stem == label.stem] or images
        name = folded(PureWindowsPath(stated_image(label)).name)
        images = [image for image in exact if folded(image.name) == name] or exact
    if len(images) > 1:
        raise DataError(f"{label} could label any of {some_of(images)}. Keep only one of them.")
    return images[0]


def _once_each(pairs: list[Pair], findings: Findings) -> list[Pair]:
    """People copy their label files about. That is harmless until the copies differ."""
    labels: dict[Path, Path] = {}
    for image, label in pairs:
        assert label is not None
        if (first := labels.setdefault(image, label)) != label:
            if first.read_bytes() != label.read_bytes():
                raise DataError(f"{first} and {label} both label {image}, and differ. Remove one.")
            findings.add("repeated", str(image))
    return [Pair(image, label) for image, label in labels.items()]


def without_copies(strays: Sequence[Path], pairs: Iterable[Pair]) -> list[Path]:
    """Of the label files that have no image, those that are not a backup of one that has."""
    names = {stray.name for stray in strays}
    labels = [label for _, label in pairs if label and label.name in names]
    used = {(label.name, hash(label.read_bytes())) for label in labels}
    names = {label.name for label in labels}
    return [
        stray
        for stray in strays
        if stray.name not in names or (stray.name, hash(stray.read_bytes())) not in used
    ]


def strays_by_split(tree: Tree, pairs: Sequence[Pair], findings: Findings) -> dict[str, list[Path]]:
    """The label files that have no image, by the split that their image would be in."""
    strays = without_copies([*map(Path, findings.places.get("no_image", []))], pairs)
    stand_ins = {Pair(label, label): label for label in strays}
    splits = split_up(tree, [*pairs, *stand_ins], Findings()) if strays else {}
    return {
        split: [stand_ins[pair] for pair in members if pair in stand_ins]
        for split, members in splits.items()
    }


def note_unlabelled(tree: Tree, pairs: Iterable[Pair], findings: Findings) -> None:
    paired = {pair.image for pair in pairs}
    for image in tree.images:
        if image not in paired:
            findings.add("unlabelled", str(image))


def with_background(tree: Tree, pairs: Sequence[Pair], findings: Findings) -> list[Pair]:
    """YOLO's background needs no label file, but a preview or an unfinished split is none."""
    labelled = {pair.image for pair in pairs}
    folders = by_folder(labelled)
    holders = {holder for folder in folders for holder in (folder, *folder.parents)}
    names = {(tree.split_of(one), folded(image.stem)) for one in folders for image in folders[one]}

    def is_among_labelled(folder: Path, images: Sequence[Path]) -> bool:
        holder = next((one for one in folder.parents if one in holders), tree.root)
        split, parts = tree.split_of(folder), holder.relative_to(tree.root).parts
        is_for_images = holder in folders or any(part.lower() in IMAGE_FOLDERS for part in parts)
        are_copies = all((split, folded(image.stem)) in names for image in images)
        is_inside = bool(parts and (split or is_for_images)) and split == tree.split_of(holder)
        return is_inside and not are_copies and not tree.is_named_for_masks(folder)

    every = list(pairs)
    for folder, images in by_folder(tree.images).items():
        if folder in folders or (folder != tree.root and is_among_labelled(folder, images)):
            every += [Pair(image, None) for image in images if image not in labelled]
    note_unlabelled(tree, every, findings)
    return every


def note_bare_folders(splits: Mapping[str, Sequence[Pair]], root: Path, findings: Findings) -> None:
    """A whole folder of background may be one whose labels were not found."""
    pairs = [pair for members in splits.values() for pair in members]
    labelled = {image.parent for image, label in pairs if label}
    for folder in sorted({pair.image.parent for pair in pairs} - labelled):
        if folder.is_dir():
            findings.add("no_labels", os.path.relpath(folder, root))


def is_split_list(file: Path) -> bool:
    return _list_name(file) in SPLIT_WORDS and file.parent.name.lower() not in _OTHER_TASKS


def _list_name(file: Path) -> str:
    return re.sub(r"[_-]?list$|\d+", "", file.stem.lower()).strip("_-")


def split_up(tree: Tree, pairs: Sequence[Pair], findings: Findings) -> dict[str, list[Pair]]:
    """By lists such as train.txt; else by folders' names; else all in one."""
    splits = _by_lists(tree, pairs, findings)
    if not splits:
        for pair in pairs:
            split = tree.split_of(pair.image.parent) or tree.split_of(
                (pair.label or pair.image).parent
            )
            if split:
                splits.setdefault(split, []).append(pair)
    placed = {pair for members in splits.values() for pair in members}
    rest = [pair for pair in pairs if pair not in placed]
    if rest and "train" not in splits:
        return splits | {"train" if splits else "all": rest}
    for pair in rest:
        findings.add("unlisted", str(pair.image))
    return splits


def _by_lists(tree: Tree, pairs: Sequence[Pair], findings: Findings) -> dict[str, list[Pair]]:
    by_image, index = {pair.image: pair for pair in pairs}, dict[str, list[Path]]()
    for pair in pairs:
        for stem in {folded(file.stem) for file in pair if file}:
            index.setdefault(stem, []).append(pair.image)
    images = Namesakes(index, lambda image: map(folded, image.parts))
    labels = {pair.label for pair in pairs}
    listed: dict[str, dict[Pair, None]] = {}
    for file in tree.ending(".txt"):
        if is_split_list(file) and file not in labels:
            name = _list_name(file)
            if members := {by_image[one]: None for one in _listed_in(file, images, findings)}:
                split = name if name == "trainval" else SPLIT_WORDS[name]
                listed.setdefault(split, {}).update(members)
            else:
                findings.add("no_split", str(file))
    both = listed.pop("trainval", {})
    for split, other in (("train", "val"), ("val", "train")):
        if split not in listed:
            listed[split] = {pair: None for pair in both if pair not in listed.get(other, ())}
    return {split: list(members) for split, members in listed.items() if members}


def _listed_in(file: Path, images: Namesakes, findings: Findings) -> Iterator[Path]:
    """A line is a name, or a path that may be from another computer, and perhaps more."""
    for number, line in text_lines(file):
        first = _FIRST_FILE.fullmatch(line)
        for text in (first[1] if first else line, line.split()[0]):
            *folders, stem = folded(text).replace("\\", "/").split("/")
            if candidates := images.files.get(stem):
                break
        else:
            findings.add("unknown_entry", f"{file}:{number}")
            continue
        if len(candidates) > 1:
            candidates = _most_alike(images, stem, folders, file)
        if len(candidates) > 1:
            candidates = [one for one in candidates if _is_image(one)] or candidates
        if len(candidates) > 1:
            raise DataError(
                f"{file}:{number} could mean any of {some_of(candidates)}. Add its folder."
            )
        yield candidates[0]


def _most_alike(images: Namesakes, stem: str, folders: Sequence[str], file: Path) -> list[Path]:
    """The images that lie in most of these folders, and of those the nearest to `file`."""
    known = [folder for folder in dict.fromkeys(folders) if images.has(stem, folder)]
    if in_all := images.nearest(stem, file, known):
        return in_all
    scores = {
        image: (len(set(known) & set(map(folded, image.parts))), nearness(image, file))
        for image in images.files[stem]
    }
    best = max(scores.values())
    return [image for image, score in scores.items() if score == best]


def _is_image(file: Path) -> bool:
    """Not a label file that stands in for its image."""
    return file.suffix.lower() in IMAGE_SUFFIXES
