"""Detect the label format of a folder."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.layouts.coco_files import coco_layout, find_coco_files
from ppdet_lite.datasets.layouts.data_yaml import DataYaml, is_data_yaml
from ppdet_lite.datasets.layouts.layout import FORMATS, Format, Layout
from ppdet_lite.datasets.layouts.per_image import find_label_files, per_image_layout
from ppdet_lite.datasets.layouts.tree import Tree
from ppdet_lite.datasets.paths import ListFolder, absolute_path, list_folder
from ppdet_lite.errors import DataError

_YAML = (".yaml", ".yml")


def find_layout(path: str | Path, wanted: Format | None = None) -> Layout:
    """`path` is a data set's folder, a YOLO data.yaml or a COCO file."""
    if wanted is not None and wanted not in FORMATS:
        raise DataError(f"{wanted!r} is no data format. Choose one of {', '.join(FORMATS)}.")
    path, list_once = absolute_path(path).resolve(), cache(list_folder)
    if path.is_dir():
        layout = _folder_layout(Tree.scan(path, list_once), wanted, list_once)
    elif not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise DataError(f"{path} {problem}. Name the folder of images and labels.")
    elif path.suffix.lower() in _YAML and wanted in (None, "yolo"):
        layout = DataYaml(path, list_once).layout()
    elif path.suffix.lower() == ".json" and wanted in (None, "coco"):
        tree = _with_images(Tree.scan(path.parent, list_once), list_once)
        layout = coco_layout(tree, [path])
        layout.findings.extend(tree.findings)
    else:
        raise DataError(
            f"{path} is no folder, YOLO data.yaml or COCO file. Name the folder of images and "
            "labels; unpack an archive first."
        )
    if not layout.readers:
        orphans = some_of(layout.findings.get("no_image"))
        raise DataError(
            f"No image in {layout.root} belongs to its {layout.title} labels"
            f"{orphans and f' ({orphans})'}. "
            "An image and its label file share a name, such as 1.jpg and 1.xml."
        )
    if layout.is_nameless:
        layout.findings.add("no_names", layout.root)
    return layout


def _with_images(tree: Tree, list_folder: ListFolder) -> Tree:
    """If the folder has only labels, their images are under its parent."""
    return tree if tree.images else Tree.scan(tree.root.parent, list_folder)


def _folder_layout(tree: Tree, wanted: Format | None, list_folder: ListFolder) -> Layout:
    file = _find_data_yaml(tree) if wanted in (None, "yolo") else None
    if file and (wanted or not tree.images or find_label_files(tree, "yolo")):
        return DataYaml(file, list_folder, tree).layout()
    formats = [wanted] if wanted else list(FORMATS)
    found = {
        format: files
        for format in formats
        if (files := find_coco_files(tree) if format == "coco" else find_label_files(tree, format))
    }
    if not found:
        raise DataError(
            f"{tree.root} holds {len(tree.images)} images, and no labels in a known format "
            f"({', '.join(FORMATS[format] for format in formats)}). "
            "Name the folder that holds both the images and their labels."
        )

    def preference(format: Format) -> float:
        """If most images have their own label file, a COCO file was probably made from those."""
        coverage = len(found[format]) / max(len(tree.images), 1)
        return 0.5 if format == "coco" else coverage * (0.9 if format == "yolo" else 1)

    format = max(found, key=preference)
    if format == "coco":
        layout = coco_layout(_with_images(tree, list_folder), found[format])
    else:
        layout = per_image_layout(tree, format, found[format])
    layout.findings.extend(tree.findings)
    layout.findings.add("other_format", *(other for other in found if other != format))
    return layout


def _find_data_yaml(tree: Tree) -> Path | None:
    files = [file for file in tree.with_suffix(*_YAML) if is_data_yaml(file)]
    depth = min((len(file.parts) for file in files), default=0)
    outermost = [file for file in files if len(file.parts) == depth]
    best = [file for file in outermost if file.stem.lower() == "data"] or outermost
    if len(best) > 1:
        raise DataError(f"{some_of(best)} each describe a data set. Name one with --data.")
    return best[0] if best else None
