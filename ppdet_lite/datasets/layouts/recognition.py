"""Detect the label format of a folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.layouts.coco_files import coco_layout, find_keypoint_files
from ppdet_lite.datasets.layouts.data_yaml import DataYaml, is_data_yaml
from ppdet_lite.datasets.layouts.image_labels import (
    classification_layout,
    is_list,
    unlabelled_layout,
)
from ppdet_lite.datasets.layouts.layout import (
    COCO_KEYPOINTS,
    FORMATS,
    IMAGE_FORMATS,
    Format,
    Layout,
)
from ppdet_lite.datasets.layouts.named_images import NoLabelsError, named_images_layout
from ppdet_lite.datasets.layouts.other_labels import without_false_background
from ppdet_lite.datasets.layouts.per_image import per_image_layout
from ppdet_lite.datasets.layouts.sniffing import find_files_by_format, format_of
from ppdet_lite.datasets.layouts.tree import Tree, by_folder, stem_key
from ppdet_lite.datasets.paths import ListFolder, absolute_path, list_folder
from ppdet_lite.datasets.readers import READERS
from ppdet_lite.errors import DataError

_YAML = (".yaml", ".yml")
_FILE_PER_IMAGE = ("voc", "yolo", "labelme", "dota", "kitti", "visdrone")
_USUAL_FORMATS = {".xml": "Pascal VOC", ".txt": "YOLO", ".json": "LabelMe"}


class UnknownFormatError(DataError):
    """No labels of objects were found."""


def find_layout(path: str | Path, wanted: Format | None = None) -> Layout:
    """`path` is a data set's folder, a YOLO data.yaml or a file that labels many images."""
    if wanted is not None and wanted not in (*FORMATS, *IMAGE_FORMATS, COCO_KEYPOINTS):
        raise DataError(f"{wanted!r} is no data format. Choose one of {', '.join(FORMATS)}.")
    path, list_once = absolute_path(path).resolve(), cache(list_folder)
    if wanted in IMAGE_FORMATS and path.exists():
        layout = _image_layout(path, wanted, list_once)
    elif wanted == COCO_KEYPOINTS and path.exists():
        layout = _keypoint_layout(path, list_once)
    elif path.is_dir():
        layout = _folder_layout(Tree.scan(path, list_once), wanted, list_once)
    elif not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise DataError(f"{path} {problem}. Name the folder of images and labels.")
    elif path.suffix.lower() in _YAML and wanted in (None, "yolo"):
        layout = without_false_background(DataYaml(path, list_once).layout(), None, _layout_of)
    else:
        layout = _file_layout(path, wanted, list_once)
    if not layout.readers:
        if path.is_dir() and not Tree.scan(path, list_once).images:
            raise DataError(f"{path} holds no images. Name the folder of images and labels.")
        orphans = some_of(layout.findings.get("no_image"))
        raise DataError(
            f"No image in {layout.root} belongs to its {layout.title} labels"
            f"{orphans and f' ({orphans})'}. "
            "An image and its label file share a name, such as 1.jpg and 1.xml."
        )
    if layout.is_nameless:
        layout.findings.add("no_names", layout.root)
    return layout


def _image_layout(path: Path, wanted: Format | None, list_folder: ListFolder) -> Layout:
    if path.is_dir():
        tree = Tree.scan(path, list_folder)
        return unlabelled_layout(tree) if wanted == "unlabelled" else classification_layout(tree)
    if wanted == "unlabelled":
        raise DataError(f"{path} is no folder. Name the folder of images.")
    if not (path.is_file() and is_list(path)):
        raise DataError(
            f"{path} is no folder, or list with an image's path and its class number on each line. "
            "Name one of those; unpack an archive first."
        )
    return classification_layout(Tree.scan(path.parent, list_folder), path)


def _keypoint_layout(path: Path, list_folder: ListFolder) -> Layout:
    if not path.is_dir():
        return _file_layout(path, "coco", list_folder)
    tree = Tree.scan(path, list_folder)
    if not (files := find_keypoint_files(tree)):
        raise DataError(f"{path} has no person_keypoints_*.json. Leave out --data_format.")
    layout = coco_layout(_with_images(tree, list_folder), files)
    layout.findings.extend(tree.findings)
    return replace(layout, format=COCO_KEYPOINTS)


def _file_layout(file: Path, wanted: Format | None, list_folder: ListFolder) -> Layout:
    suffix = file.suffix.lower()
    format = wanted or format_of(file) or ("coco" if suffix == ".json" else None)
    suffixes = READERS[format].suffixes if format and format in READERS else (".json",)
    if format is None or format in _FILE_PER_IMAGE or suffix not in suffixes:
        what = f"{FORMATS[wanted]} labels of many images" if wanted else "labels in a known format"
        raise UnknownFormatError(
            f"{file} is no folder, YOLO data.yaml or file of {what}. Name the folder of images and "
            "labels; unpack an archive first."
        )
    tree = _with_images(Tree.scan(file.parent, list_folder), list_folder)
    layout = _layout_of(tree, format, [file])
    layout.findings.places.pop("unlabelled", None)  # other files may label those images
    layout.findings.extend(tree.findings)
    return layout


def _layout_of(tree: Tree, format: Format, files: Sequence[Path]) -> Layout:
    if format in READERS:
        return named_images_layout(tree, format, files)
    return coco_layout(tree, files) if format == "coco" else per_image_layout(tree, format, files)


def _with_images(tree: Tree, list_folder: ListFolder) -> Tree:
    """If the folder has only labels, their images are under its parent."""
    return tree if tree.images else Tree.scan(tree.root.parent, list_folder)


def _folder_layout(tree: Tree, wanted: Format | None, list_folder: ListFolder) -> Layout:
    file = _find_data_yaml(tree) if wanted in (None, "yolo") else None
    found = find_files_by_format(tree)

    def checked(layout: Layout) -> Layout:
        """Only a label file of an image's own, with no object, shows that it is background."""
        is_certain = layout.format in _FILE_PER_IMAGE and layout.format != "yolo"
        if is_certain or found.keys() <= {layout.format}:
            return layout
        return without_false_background(layout, tree, _layout_of)

    if file and (wanted or not tree.images or "yolo" in found):
        return checked(DataYaml(file, list_folder, tree).layout())
    if not found or (wanted and wanted not in found):
        raise UnknownFormatError(_why_no_labels(tree, wanted, list(found)))

    format = wanted or _main_format(tree, found)
    with_images = tree if format in _FILE_PER_IMAGE else _with_images(tree, list_folder)
    layout = _layout_of(with_images, format, found[format])
    layout.findings.extend(tree.findings)
    if format == "coco" and set(find_keypoint_files(tree)) - set(found[format]):
        layout = replace(layout, has_keypoint_files=True)
    if not wanted:
        layout.findings.add("other_format", *(other for other in found if other != format))
    return checked(layout)


def _main_format(tree: Tree, found: Mapping[Format, Sequence[Path]]) -> Format:
    """The format that labels most images.

    If most images have their own label file, a file of all was probably made from those.
    """
    scores, images = dict[Format, float](), max(len(tree.images), 1)
    for format, files in found.items():
        if format in _FILE_PER_IMAGE:
            scores[format] = len(files) / images * (0.9 if format == "yolo" else 1)
        elif len(found) == 1 or format == "coco":
            scores[format] = 0.5
    if max(scores.values(), default=0) < 0.5:  # the others must be read to be counted
        for format in (format for format in found if format not in scores):
            scores[format] = min(1 - _count_unlabelled(tree, format, found[format]) / images, 0.5)
    return max(scores, key=scores.__getitem__)


def _count_unlabelled(tree: Tree, format: Format, files: Sequence[Path]) -> int:
    """Malformed files may label every image."""
    try:
        return len(named_images_layout(tree, format, files).findings.get("unlabelled"))
    except NoLabelsError:
        return len(tree.images)
    except DataError:
        return 0


def _why_no_labels(tree: Tree, wanted: Format | None, others: Sequence[Format]) -> str:
    formats = FORMATS[wanted] if wanted else ", ".join(FORMATS.values())
    problem = f"{tree.root} holds {len(tree.images)} images, and no labels in a known format"
    if others:
        return f"{problem} ({formats}). Its labels are read with --data_format {others[0]}."
    stems = tree.label_stems
    suspects = [
        f"{file.name} is not {title}. "
        for suffix, title in _USUAL_FORMATS.items()
        for file in [file for file in tree.with_suffix(suffix) if stem_key(file) in stems][:1]
    ]
    if not suspects:
        suspects += (f"{file.name} is not Pascal VOC. " for file in tree.with_suffix(".xml")[:1])
    suspects += (
        f"{file.name} lacks columns for the image, the class or the four corners, or has scores. "
        for file in tree.with_suffix(".csv")[:1]
    )
    if not suspects and len(by_folder(tree.images)) > 1:
        suspects.append("If its subfolders are classes, train a classifier, such as lcnet_cls. ")
    return (
        f"{problem} ({formats}). {''.join(suspects)}"
        "Name the folder that holds both the images and their labels."
    )


def _find_data_yaml(tree: Tree) -> Path | None:
    files = [file for file in tree.with_suffix(*_YAML) if is_data_yaml(file)]
    depth = min((len(file.parts) for file in files), default=0)
    outermost = [file for file in files if len(file.parts) == depth]
    best = [file for file in outermost if file.stem.lower() == "data"] or outermost
    if len(best) > 1:
        raise DataError(f"{some_of(best)} each describe a data set. Name one with --data.")
    return best[0] if best else None
