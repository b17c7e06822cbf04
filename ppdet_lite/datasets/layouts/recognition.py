"""Telling which format a folder is in."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.layouts.coco_files import coco_files, coco_layout
from ppdet_lite.datasets.layouts.data_yaml import is_data_yaml, yaml_layout
from ppdet_lite.datasets.layouts.layout import FORMATS, Format, Layout
from ppdet_lite.datasets.layouts.per_image import label_files, per_image_layout
from ppdet_lite.datasets.layouts.tree import Tree
from ppdet_lite.datasets.paths import ListFolder, absolute_path, list_folder
from ppdet_lite.errors import DataError

_YAML = (".yaml", ".yml")
_EXPECTED = {
    "coco": "COCO's JSON",
    "voc": "Pascal VOC's XML",
    "yolo": "YOLO's text files",
    "labelme": "LabelMe's JSON",
}


def find_layout(path: str | Path, wanted: Format | None = None) -> Layout:
    """`path` is a data set's folder, a YOLO data.yaml or a COCO file."""
    if wanted is not None and wanted not in FORMATS:
        raise DataError(f"{wanted!r} is no data format. Choose one of {', '.join(FORMATS)}.")
    path = absolute_path(path).resolve()
    list_once = cache(list_folder)
    if path.is_dir():
        layout = _of_folder(path, wanted, list_once)
    elif not path.exists():
        raise DataError(f"{path} does not exist. Name the folder of images and labels.")
    elif not path.is_file():
        raise DataError(f"{path} is not a regular file. Name the folder of images and labels.")
    elif path.suffix.lower() in _YAML and wanted in (None, "yolo"):
        layout = yaml_layout(path, list_once)
    elif path.suffix.lower() == ".json" and wanted in (None, "coco"):
        tree = _with_images(Tree.of(path.parent, list_once), list_once)
        layout = coco_layout(tree, [path])
        layout.findings.extend(tree.findings)
    else:
        raise DataError(
            f"{path} is no folder, YOLO data.yaml or COCO file. Name the folder of images and "
            "labels; unpack an archive first."
        )
    if not layout.readers:
        lost = some_of(layout.findings.places.get("no_image", []))
        raise DataError(
            f"No image in {layout.root} belongs to its {layout.title} labels"
            f"{lost and f' ({lost})'}. "
            "An image and its label file share a name, such as 1.jpg and 1.xml."
        )
    if layout.is_nameless:
        layout.findings.add("no_names", str(layout.root))
    return layout


def _with_images(tree: Tree, list_once: ListFolder) -> Tree:
    """A folder of labels has its images beside it."""
    return tree if tree.images else Tree.of(tree.root.parent, list_once)


def _of_folder(root: Path, wanted: Format | None, list_once: ListFolder) -> Layout:
    tree = Tree.of(root, list_once)
    if wanted in (None, "yolo") and (file := _data_yaml(tree)):
        has_labels = wanted or not tree.images or label_files(tree, "yolo")
        if has_labels:
            return yaml_layout(file, list_once, tree)
    found = {
        kind: files
        for kind in ([wanted] if wanted else FORMATS)
        if (files := coco_files(tree) if kind == "coco" else label_files(tree, kind))
    }
    if not found:
        expected = _EXPECTED[wanted] if wanted else ", ".join(_EXPECTED.values())
        raise DataError(
            f"{root} holds {len(tree.images)} images, and no labels that we know ({expected}). "
            "Name the folder that holds both the images and their labels."
        )
    # Label files for most images are the originals, from which a COCO file was converted.
    shares = {"coco": 0.5} | {
        kind: len(files) / max(len(tree.images), 1) * (0.9 if kind == "yolo" else 1)
        for kind, files in found.items()
        if kind != "coco"
    }
    kind = max(found, key=lambda kind: shares[kind])
    if kind == "coco":
        layout = coco_layout(_with_images(tree, list_once), found[kind])
    else:
        layout = per_image_layout(tree, kind, found[kind])
    layout.findings.extend(tree.findings)
    for other in found:
        if other != kind:
            layout.findings.add("other_format", other)
    return layout


def _data_yaml(tree: Tree) -> Path | None:
    files = [file for file in tree.ending(*_YAML) if is_data_yaml(file)]
    depth = min((len(file.parts) for file in files), default=0)
    outermost = [file for file in files if len(file.parts) == depth]
    usual = [file for file in outermost if file.stem.lower() == "data"] or outermost
    if len(usual) > 1:
        raise DataError(f"{some_of(usual)} each describe a data set. Name one with --data.")
    return usual[0] if usual else None
