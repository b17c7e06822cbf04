"""The statistics and findings of a whole data set, for `check-data`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.columns import KEYPOINTS
from ppdet_lite.datasets.catalog import Catalog, shared_catalogs
from ppdet_lite.datasets.checks import (
    check_classes,
    check_contrast,
    check_images,
    refuse_misspelt_classes,
)
from ppdet_lite.datasets.completeness import require_complete
from ppdet_lite.datasets.data_folder import DataFolder
from ppdet_lite.datasets.data_folders import source_names
from ppdet_lite.datasets.dataset import Dataset
from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.label_columns import label_columns
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.datasets.layouts.layout import IMAGE_FORMATS
from ppdet_lite.datasets.layouts.tree import SPLITS
from ppdet_lite.datasets.polygons import OTHER_OUTLINE
from ppdet_lite.datasets.skeletons import describe_skeleton
from ppdet_lite.datasets.sources import Data, DataSources
from ppdet_lite.errors import DataError
from ppdet_lite.files import encoding_warnings
from ppdet_lite.structures import Sample
from ppdet_lite.transforms.objects import box_areas

_AREA_LIMITS = {"small": 32**2, "medium": 96**2, "large": np.inf}  # COCO's
_TINY_FRACTION = 0.0125  # of the image's side: four pixels at an input of 320
_USUAL_MAX_DETS = 100
_IMBALANCE_RATIO = 10
_MIN_BOXES_AT_EDGE = 20  # to suspect 1-based coordinates


@dataclass(frozen=True)
class Survey:
    splits: Mapping[str, Dataset]
    findings: Findings
    statistics: dict[str, Any]  # what `--json` prints
    roots: Sequence[Path]  # of the sources

    @property
    def has_errors(self) -> bool:
        errors = {"missing", "no_image", "damaged", "wrong_size"} & self.findings.places.keys()
        return bool(errors or self.statistics["refusal"])


@shared_catalogs()
def survey(data: Data, format: Format | None = None) -> Survey:
    """Decode every image. The totals count each image once, and include empty boxes."""
    sources = DataSources.required(data, format).with_any_labels()
    catalogs, findings = sources.catalogs(), Findings()
    notes = [
        f"{catalog.layout.root}: {note}" if catalogs[1:] else note
        for catalog in catalogs
        for note in _check_layout(catalog, findings)
    ]
    columns = label_columns(catalogs)
    if skeleton := getattr(columns.get(KEYPOINTS), "skeleton", None):
        notes += describe_skeleton(skeleton)
    if any(OTHER_OUTLINE in one.table(split).fields for one in catalogs for split in one.splits):
        notes.append("Objects have outlines, so a model of masks can be trained too.")
    splits = {
        split: sources.dataset(split).with_columns(columns)
        for split in SPLITS
        if any(one.has_split(split) and (split, one.pool) != ("test", "test") for one in catalogs)
    }
    for dataset in splits.values():
        for part in dataset.parts.values() or [dataset]:
            assert isinstance(part, DataFolder)
            findings.extend(part.findings)
    checks = check_images(splits, findings, quick=False)
    sizes = {check.path: check.size for check in checks if not check.error}
    if note := check_contrast(sizes, findings):
        notes.append(note)
    by_class = check_classes(splits, findings)
    parts = [pair for one in splits.values() for pair in (one.parts or {"": one}).items()]
    # Two sources may label one image, each with its own classes.
    samples = list({(name, one.path): one for name, part in parts for one in part}.values())
    for sample in samples:
        _check_boxes(sample, sizes.get(sample.path), findings)
    readable = [sample for sample in samples if sample.path in sizes]
    boxes = np.concatenate([np.zeros((0, 4)), *(sample.objects.boxes for sample in readable)])
    limits = np.reshape([(one.size or sizes[one.path])[::-1] for one in readable], (-1, 2))
    limits = limits.repeat([len(sample.objects) for sample in readable], axis=0)
    counts = [len(sample.objects) for sample in samples]
    roots = [catalog.layout.root for catalog in catalogs]
    notes += [warning for root in roots for warning in encoding_warnings(root)]
    by_source = _by_source(sources, splits) if catalogs[1:] else {}
    has_boxes = catalogs[0].layout.format not in IMAGE_FORMATS
    for name, source in by_source.items() if has_boxes else ():
        if lacking := some_of(source["unlabelled_classes"], 10):
            notes.append(f"{name} has no labels of {lacking}, so that is not background there.")
    paths = {sample.path for sample in samples}
    is_as_in_files = not (catalogs[1:] or sources.choice)
    statistics = {
        "path": " + ".join(map(str, roots)),
        "format": " + ".join(catalog.layout.format for catalog in catalogs),
        "images": len(paths),
        "boxes": _count_boxes(catalogs[0], paths) if is_as_in_files else sum(counts),
        "classes": len(by_class),
        "columns": list(columns),
        "splits": {split: _split_counts(dataset) for split, dataset in splits.items()},
        "boxes_by_class": by_class,
        "box_sizes": _box_sizes(boxes),
        "image_sizes": {f"{w}x{h}": n for (h, w), n in Counter(sizes.values()).most_common(10)},
        "most_boxes_in_an_image": max(counts),
        "findings": findings.places,
        "refusal": _refusal(splits, by_class),
        "notes": [*notes, *_label_notes(samples, by_class), *_box_notes(boxes, limits)],
    }
    statistics |= {"sources": by_source} if by_source else {}
    if not has_boxes:
        statistics = {key: statistics[key] for key in statistics if "box" not in key} | {
            "splits": {split: {"images": len(dataset)} for split, dataset in splits.items()},
            "images_by_class": by_class,
            "notes": [*notes, *_imbalance_notes(by_class, "images")],
        }
    return Survey(splits, findings, statistics, roots)


def _check_layout(catalog: Catalog, findings: Findings) -> list[str]:
    """Read all its labels. Return notes on how the folder is read."""
    catalog.read_all()
    findings.extend(catalog.layout.findings)
    notes = list(catalog.layout.notes)
    if catalog.pool and catalog.has_split("val"):
        notes.append("The files define no train and val splits, so about a fifth is drawn as val.")
    elif catalog.pool:
        findings.add("no_val", catalog.layout.root)
    return notes


def _by_source(sources: DataSources, splits: Mapping[str, Dataset]) -> dict[str, dict[str, Any]]:
    classes, found = sources.class_names(), {}
    for name, catalog in zip(source_names(sources.paths), sources.catalogs(), strict=True):
        labelled = catalog.labelled_names("train", classes, sources.choice)
        own = {split: one.parts[name] for split, one in splits.items() if name in one.parts}
        found[name] = {
            "path": str(catalog.layout.root),
            "format": catalog.layout.format,
            "splits": {split: _split_counts(part) for split, part in own.items()},
            "unlabelled_classes": [one for one in classes if one not in labelled],
        }
    return found


def _refusal(
    splits: Mapping[str, Dataset], by_class: Mapping[str, Mapping[str, int]]
) -> str | None:
    """The error with which training or evaluation would refuse the labels, if any."""
    try:
        for dataset in splits.values():
            require_complete(dataset)
        refuse_misspelt_classes(by_class, splits["train"].source)
    except DataError as error:
        return str(error)
    return None


def _count_boxes(catalog: Catalog, samples: Set[Path]) -> int:
    counts = {}
    for table in map(catalog.table, catalog.splits):
        for row, count in enumerate(np.bincount(table.image_rows).tolist()):
            counts[Path(table.paths[row])] = count
    return sum(count for path, count in counts.items() if path in samples)


def _split_counts(dataset: Dataset) -> dict[str, int]:
    counts = [len(sample.objects) for sample in dataset]
    return {"images": len(counts), "boxes": sum(counts), "background": counts.count(0)}


def _check_boxes(sample: Sample, size: tuple[int, int] | None, findings: Findings) -> None:
    """Report repeated boxes, and boxes outside an image whose labels have no size."""
    objects = sample.objects
    rows = np.column_stack([objects.boxes, objects.labels])
    for _ in range(len(rows) - len(np.unique(rows, axis=0))):
        findings.add("same_box", sample.path)
    if size and sample.size is None:
        for _ in range((objects.boxes[:, 2:] > np.add(size[::-1], 1)).any(axis=1).sum()):
            findings.add("outlying", sample.path)


def _label_notes(
    samples: Sequence[Sample], by_class: Mapping[str, Mapping[str, int]]
) -> Iterator[str]:
    objects = [sample.objects for sample in samples]
    if count := sum(not len(one) for one in objects):
        yield f"Images without objects are kept, as background ({count})."
    if count := sum(int(one.crowd.sum()) for one in objects):
        yield f"Crowds are neither trained on nor counted as misses ({count})."
    if count := sum(int(one.difficult.sum()) for one in objects):
        yield f"Boxes are marked as difficult, which only VOC's metric leaves out ({count})."
    if count := sum(len(one) > _USUAL_MAX_DETS for one in objects):
        yield f"Images have over {_USUAL_MAX_DETS} objects ({count}). --data lets NMS keep more."
    yield from _imbalance_notes(by_class, "boxes")


def _imbalance_notes(by_class: Mapping[str, Mapping[str, int]], unit: str) -> Iterator[str]:
    totals = Counter({name: sum(counts.values()) for name, counts in by_class.items()})
    if used := (+totals).most_common():
        (commonest, most), (rarest, least) = used[0], used[-1]
        if most >= _IMBALANCE_RATIO * least:
            yield (
                f"The classes are unbalanced: '{commonest}' has {most} {unit}, '{rarest}' {least}."
            )


def _box_sizes(boxes: NDArray[np.floating]) -> dict[str, Any]:
    """A box's side is the square root of its area, in pixels."""
    areas = box_areas(boxes)
    counts, _ = np.histogram(areas, [0, *_AREA_LIMITS.values()])
    sides = np.percentile(np.sqrt(areas) if len(areas) else 0, [0, 50, 100]).round(1)
    by_area = dict(zip(_AREA_LIMITS, counts.tolist(), strict=True))
    return by_area | dict(zip(("least", "median", "greatest"), sides.tolist(), strict=True))


def _box_notes(boxes: NDArray[np.floating], limits: NDArray[np.floating]) -> Iterator[str]:
    """`limits` are the width and height of each box's image."""
    low, high = boxes[:, :2], boxes[:, 2:]
    beyond = np.maximum(-low, high - limits).max(axis=1)
    if count := ((beyond > 1e-3) & (beyond <= 1)).sum():
        yield f"Boxes pass their image's border by a pixel or less, and are clipped ({count})."
    at_far_edge = (high == limits).any(axis=1).sum()
    if at_far_edge >= _MIN_BOXES_AT_EDGE and low.min() == 1:
        yield (
            f"Coordinates seem to be 1-based: {at_far_edge} boxes touch the far edges, and "
            "none has a 0. They are used unchanged."
        )
    if count := (((high - low) / limits).max(axis=1) < _TINY_FRACTION).sum():
        yield (
            f"Boxes would be under 4 pixels at an input of 320 ({count}). To find such objects, "
            "use a larger input or --slice_infer."
        )
