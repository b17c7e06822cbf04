"""Sort a folder's files by label format, from samples of their content."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ppdet_lite.datasets.label_files import read_start
from ppdet_lite.datasets.layouts.coco_files import find_coco_files
from ppdet_lite.datasets.layouts.layout import FORMATS, Format
from ppdet_lite.datasets.layouts.per_image import find_label_files
from ppdet_lite.datasets.layouts.tree import Tree, group_files, stem_key
from ppdet_lite.datasets.readers import READERS

_SUFFIXES = tuple({suffix for reader in READERS.values() for suffix in reader.suffixes})
_START_BYTES = 1 << 16
_SAMPLED_FILES = 5  # of each folder
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"


def find_files_by_format(tree: Tree) -> dict[Format, list[Path]]:
    """COCO, VOC, YOLO and LabelMe accept files loosely, so they see only those that are left."""
    found = _find_for_readers(tree)
    if taken := {file for files in found.values() for file in files}:
        tree = replace(tree, files=[file for file in tree.files if file not in taken])
    for format in FORMATS.keys() - READERS.keys():
        found[format] = (
            find_coco_files(tree) if format == "coco" else find_label_files(tree, format)
        )
    return {format: found[format] for format in FORMATS if found.get(format)}


def format_of(file: Path) -> Format | None:
    """The format whose reader recognises the file."""
    return _format_of(file, start_of(file))


def _find_for_readers(tree: Tree) -> dict[Format, list[Path]]:
    """Files named like an image are only sampled, so that a damaged one is reported later."""
    found, named = dict[Format, list[Path]](), []
    for file in tree.with_suffix(*_SUFFIXES):
        if stem_key(file) in tree.label_stems and file.suffix.lower() != ".csv":
            named.append(file)
        elif format := format_of(file):
            found.setdefault(format, []).append(file)
    empty, formats_by_suffix = [], dict[str, Counter[Format | None]]()
    for (_, suffix), files in group_files(named, lambda f: (f.parent, f.suffix.lower())).items():
        if votes := _sample(files):
            formats_by_suffix.setdefault(suffix, Counter()).update(votes)
            if format := _winner(votes):
                found.setdefault(format, []).extend(files)
        else:
            empty.append((suffix, files))
    for suffix, files in empty:  # a folder of background images is in the format of the others
        if format := _winner(formats_by_suffix.get(suffix, Counter())):
            found[format] += files
    return found


def _sample(files: Sequence[Path]) -> Counter[Format | None]:
    """The formats of a few files that are not empty, from all over the folder."""
    step = -(-len(files) // _SAMPLED_FILES)
    spread = (file for first in range(step) for file in files[first::step])
    starts = ((file, start) for file in spread if (start := start_of(file)))
    return Counter(itertools.starmap(_format_of, itertools.islice(starts, _SAMPLED_FILES)))


def _winner(votes: Counter[Format | None]) -> Format | None:
    return max(votes, key=lambda format: (votes[format], bool(format)), default=None)


def _format_of(file: Path, start: str) -> Format | None:
    suffix = file.suffix.lower()
    candidates = (format for format, reader in READERS.items() if suffix in reader.suffixes)
    return next((format for format in candidates if READERS[format].recognises(start)), None)


def start_of(file: Path) -> str:
    """The start of a file, of which only the ASCII letters are right in every encoding."""
    start = read_start(file, _START_BYTES).lstrip(_BYTE_ORDER_MARKS)
    return start.decode("ascii", "replace").strip()
