"""Prepare a data set for a writer, with its objects as the target format can hold them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import CORNERS, KEYPOINTS, MASKS, Masks
from ppdet_lite.datasets.catalog import Catalog, shared_catalogs
from ppdet_lite.datasets.completeness import require_complete
from ppdet_lite.datasets.corrections import Corrections
from ppdet_lite.datasets.data_folders import source_names
from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.label_columns import label_columns
from ppdet_lite.datasets.labelled_image import Annotation, Box, LabelledImage
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.layouts.layout import FORMATS
from ppdet_lite.datasets.sources import Data, DataSources
from ppdet_lite.datasets.table import LabelTable
from ppdet_lite.datasets.writers import WRITERS, LabelWriter, WrittenFormat
from ppdet_lite.datasets.writers.image_names import name_images
from ppdet_lite.datasets.writers.losses import as_held, loss_sentences
from ppdet_lite.datasets.writers.writer import Splits
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Classes, ColumnTypes, Sample
from ppdet_lite.structures.columns import Columns
from ppdet_lite.structures.geometry import Matrix, Size, scaling
from ppdet_lite.transforms.label_sizes import check_label_sizes, open_sample
from ppdet_lite.transforms.objects import warp_boxes, warp_objects
from ppdet_lite.transforms.reading import ImageFile

_EDGE_FRACTION = 0.01  # by which Ultralytics lets a box pass the edge

_SplitLabels = dict[str, dict[Path, LabelledImage]]


@dataclass(frozen=True)
class Conversion:
    roots: Sequence[Path]  # of the data that was read
    writer: LabelWriter
    splits: Splits
    images: Mapping[str, Path]  # the source of each image, by its path in the new data set
    losses: Sequence[str]  # a sentence for each kind


@shared_catalogs()
def plan_conversion(
    data: Data,
    source: Format | None,
    target: WrittenFormat | None,
    corrections: Corrections | None = None,
    complete_labels: bool = False,
) -> Conversion:
    """Labels that training would refuse are refused.

    Without a `target` the format is kept, or is COCO's if it has no writer. With
    `complete_labels`, a class that a source does not label is background in it.
    """
    sources, losses = DataSources.required(data, source), Findings()
    catalogs = sources.catalogs({MASKS: Masks})
    for catalog in catalogs:
        catalog.require_boxes()
        catalog.read_all()
        catalog.layout.findings.log(catalog.layout.root)
    dataset = sources.dataset("all", load_crowd=True)
    require_complete(dataset)
    check_label_sizes(dataset)
    if catalogs[1:] and not complete_labels:
        _refuse_unlabelled_classes(sources)
    target = target or next((name for name in WRITERS if name == catalog.layout.format), "coco")
    corrections, classes = corrections or Corrections(), sources.class_names()
    columns = _columns(catalogs)
    writer = WRITERS[target](dataset.classes, columns)
    labels, folders = _SplitLabels(), dict[Path, str]()
    has_splits = bool(catalogs[1:]) and any(one.splits != ["all"] for one in catalogs)
    for source_name, catalog in zip(source_names(sources.paths), catalogs, strict=True):
        own = _SplitLabels()
        for split in catalog.splits:
            table = catalog.merged_table([split], classes, columns, sources.choice)
            if found := dict(_labels(table, writer, losses, corrections, catalog.layout.root)):
                own[split] = found
            if "attributes" in table.fields:
                losses.add("unread", f"split '{split}'")
        if (has_splits and catalog.pool) or (writer.needs_val and catalog.pool in ("all", "train")):
            own = _with_drawn_val(own, catalog)
        if has_splits and "all" in own:  # too few to hold any out
            own["train"] = own.pop("all")
        _join(labels, own)
        if catalogs[1:]:
            folders = {image: source_name for one in own.values() for image in one} | folders
    corrections.require_all_applied(catalog.layout.root)
    splits, images = dict[str, list[LabelledImage]](), {}
    for split, image, name in name_images(labels, writer, folders):
        splits.setdefault(split, []).append(labels[split][image]._replace(name=str(name)))
        images[str(writer.image_folder(split) / name)] = image
        if name.stem != image.stem:
            losses.add("renamed", f"{image.name} to {name.name}")
    sentences = loss_sentences(losses, FORMATS[target])
    return Conversion([one.layout.root for one in catalogs], writer, splits, images, sentences)


def _refuse_unlabelled_classes(sources: DataSources) -> None:
    """No format records what was left unlabelled, so such objects would become background."""
    classes, labelled = sources.class_names(), dict[str, set[str]]()
    for catalog in sources.catalogs():
        names = catalog.labelled_names("train", classes, sources.choice)
        for image in (path for split in catalog.splits for path in catalog.table(split).paths):
            labelled[image] = labelled[image] | names if image in labelled else names
    used = set().union(*labelled.values())
    for image, names in labelled.items():
        if lacking := sorted(used - names):
            raise DataError(
                f"The data set of {image} has no labels of {some_of(lacking)}, so in one joined "
                "set such objects would be background. Give train the same --data, or choose the "
                "shared --classes. If its images hold no such objects, pass --complete_labels."
            )


def _columns(catalogs: Sequence[Catalog]) -> ColumnTypes:
    """Outlines are read as masks, unless another column is made of them."""
    columns = label_columns(catalogs)
    has_outlines = any(column.label_key == Masks.key for column in columns.values())
    return columns if has_outlines else {MASKS: Masks, **columns}


def _join(labels: _SplitLabels, more: _SplitLabels) -> None:
    """An image that two sources label gets the objects of both, and stays in its first split."""
    first_split = {image: split for split, images in labels.items() for image in images}
    for split, images in more.items():
        for image, one in images.items():
            joined = labels.setdefault(first_split.get(image, split), {})
            before = joined[image].annotations if image in joined else []
            added = [annotation for annotation in one.annotations if annotation not in before]
            joined[image] = one._replace(annotations=[*before, *added])


def _with_drawn_val(labels: _SplitLabels, catalog: Catalog) -> _SplitLabels:
    """Hold out the images that `--data` would, so that no tool scores on training images."""
    assert catalog.pool
    if not (held_out := set(map(Path, catalog.drawn_val_paths()))):
        return labels
    drawn: _SplitLabels = {"train": {}, "val": {}}
    for image, one in labels[catalog.pool].items():
        drawn["val" if image in held_out else "train"][image] = one
    return drawn | {split: images for split, images in labels.items() if split != catalog.pool}


def _labels(
    table: LabelTable, writer: LabelWriter, losses: Findings, corrections: Corrections, root: Path
) -> Iterator[tuple[Path, LabelledImage]]:
    same_labels = np.arange(len(table.classes))
    for image in np.flatnonzero(table.image_exists()).tolist():
        path, rows = Path(table.paths[image]), table.object_rows(image)
        sample = Sample(image, path, table.size(image), table.objects(rows, same_labels))
        labelled_size, matrix, size = _to_upright(sample)
        objects, origins = corrections.apply(sample, table.classes, root, labelled_size)
        if not np.array_equal(matrix, scaling()):
            objects = warp_objects(objects, matrix, size)
        if objects.extra and (origins < 0).any():
            losses.add("added", path.name)
        annotations = []
        for row in range(len(objects)):
            one = Annotation(
                table.classes[objects.labels[row]].name,
                tuple(objects.boxes[row].tolist()),
                crowd=bool(objects.crowd[row]),
                difficult=bool(objects.difficult[row]),
                ignored=bool(origins[row] >= 0 and table.ignored[rows[origins[row]]]),
            )
            own = {name: column.select(np.array([row])) for name, column in objects.extra.items()}
            if writer.needs_clipping and CORNERS not in own and _passes_edge(one.box, own, size):
                losses.add("clipped", path.name)
                one = one._replace(box=tuple(np.clip(one.box, 0, size[::-1] * 2).tolist()))
                own = {name: column.clip(size)[0] for name, column in own.items()}
            held, lost = as_held(one.with_columns(own), writer)
            for feature in lost:
                losses.add(feature, path.name)
            if held and held.box[0] < held.box[2] and held.box[1] < held.box[3]:
                annotations.append(held.rounded())
        if (regions := table.regions.get(image)) is not None:
            if "crowd" in writer.holds:
                annotations += _as_crowds(warp_boxes(regions, matrix), table.classes)
            else:
                losses.add("regions", path.name)
        yield path, LabelledImage(path.name, annotations, size)


def _as_crowds(regions: NDArray[np.floating], classes: Classes) -> Iterator[Annotation]:
    """No format that we write has ignore regions, but a crowd of each class means the same."""
    for box, (_, name) in itertools.product(regions.tolist(), classes):
        yield Annotation(name, tuple(box), crowd=True).rounded()


def _to_upright(sample: Sample) -> tuple[Size, Matrix, Size]:
    """The labels' size, their transform to the image as tools show it, and that image's size."""
    opened, image = open_sample(sample)
    file, (y, x) = image.source, opened.scale_factor
    assert isinstance(file, ImageFile)
    labelled_size = round(image.size[0] / y), round(image.size[1] / x)
    if image.size == file.size:
        return labelled_size, scaling(x, y), file.size
    matrix = scaling(x, y)[::-1]
    for axis, flips in enumerate((file.orientation.flip_x, file.orientation.flip_y)):
        if flips:
            matrix[axis] = (0, 0, file.size[1 - axis]) - matrix[axis]
    return labelled_size, matrix, file.size


def _passes_edge(box: Box, columns: Columns, size: Size) -> bool:
    """Whether an object's box or one of its keypoints lies outside the image."""
    boxes = [box]
    if KEYPOINTS in columns:
        boxes.append(columns[KEYPOINTS].bounds(np.full((1, 4), np.nan))[0])
    fractions = np.divide(boxes, size[::-1] * 2)
    return bool(abs(fractions - 0.5).max() > 0.5 + _EDGE_FRACTION)
