"""A whole data set in figures, with all that is odd about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.datasets.catalog import Catalog, open_catalog, shared_catalogs
from ppdet_lite.datasets.checks import check_classes, look_at_images, refuse_misspelt_classes
from ppdet_lite.datasets.completeness import require_complete
from ppdet_lite.datasets.data_folder import DataFolder
from ppdet_lite.datasets.findings import Findings
from ppdet_lite.datasets.layouts import Format
from ppdet_lite.errors import DataError
from ppdet_lite.files import encoding_warnings
from ppdet_lite.structures import Sample

_AREAS = {"small": 32**2, "medium": 96**2, "large": np.inf}  # COCO's
_TINY_SHARE = 0.0125  # of the image's side: four pixels at an input of 320
_USUAL_MAX_DETS = 100
_IMBALANCE = 10
_ENOUGH_TO_TELL = 20


@dataclass(frozen=True)
class Survey:
    splits: Mapping[str, DataFolder]
    findings: Findings
    figures: dict[str, Any]  # what `--json` prints

    @property
    def needs_mending(self) -> bool:
        faults = {"missing", "no_image", "damaged", "wrong_size"} & self.findings.places.keys()
        return bool(faults or self.figures["refusal"])


@shared_catalogs()
def survey(path: str | Path, format: Format | None = None) -> Survey:
    """Decodes every image. Totals count each image once, with its boxes as they are labelled."""
    catalog = open_catalog(path, format)
    layout, findings = catalog.layout, Findings()
    catalog.require_objects(catalog.splits[0])
    names = [split for split in catalog.splits if split != catalog.pool]
    findings.extend(layout.findings)
    notes = list(layout.notes)
    if catalog.pool and catalog.held_out().any():
        names = ["train", "val", *names]
        notes.append("The files state no train and val splits, so about a fifth is drawn as val.")
    elif catalog.pool:
        names = ["train", *names]
        findings.add("no_val", str(layout.root))
    splits = {
        split: DataFolder(str(path), split, layout.format, catalog.names)  # type: ignore[arg-type]
        for split in names
    }
    for dataset in splits.values():
        findings.extend(dataset.findings)
    looks = look_at_images(splits, findings, quick=False)
    sizes = {look.path: look.size for look in looks if not look.problem}
    by_class = check_classes(splits, findings)
    samples = {sample.path: sample for dataset in splits.values() for sample in dataset}
    for sample in samples.values():
        _check_boxes(sample, sizes.get(sample.path), findings)
    boxes = _Boxes.of([sample for sample in samples.values() if sample.path in sizes], sizes)
    counts = [len(sample.objects) for sample in samples.values()]
    figures = {
        "path": str(layout.root),
        "format": layout.format,
        "images": len(samples),
        "boxes": _stated_boxes(catalog, samples),
        "classes": len(by_class),
        "splits": {split: _split_figures(dataset) for split, dataset in splits.items()},
        "boxes_by_class": by_class,
        "box_sizes": boxes.size_figures(),
        "image_sizes": {f"{w}x{h}": n for (h, w), n in Counter(sizes.values()).most_common(10)},
        "most_boxes_in_an_image": max(counts),
        "findings": findings.places,
        "refusal": _refusal(splits, by_class),
        "notes": [
            *notes,
            *encoding_warnings(layout.root),
            *_label_notes(samples, by_class),
            *boxes.notes(),
        ],
    }
    return Survey(splits, findings, figures)


def _refusal(
    splits: Mapping[str, DataFolder], by_class: Mapping[str, Mapping[str, int]]
) -> str | None:
    """Why training or evaluation would refuse the labels as a whole, if they would."""
    try:
        for dataset in splits.values():
            require_complete(dataset)
        refuse_misspelt_classes(by_class, splits["train"].source)
    except DataError as error:
        return str(error)
    return None


def _stated_boxes(catalog: Catalog, samples: Mapping[Path, Sample]) -> int:
    counts = {}
    for table in map(catalog.table, catalog.splits):
        for row, count in enumerate(np.bincount(table.owners).tolist()):
            counts[table.path(row)] = count
    return sum(count for path, count in counts.items() if path in samples)


def _split_figures(dataset: DataFolder) -> dict[str, int]:
    counts = [len(sample.objects) for sample in dataset]
    return {"images": len(counts), "boxes": sum(counts), "background": counts.count(0)}


def _check_boxes(sample: Sample, size: tuple[int, int] | None, findings: Findings) -> None:
    """What the readers could not see: they know an image's size only if its labels state it."""
    objects = sample.objects
    rows = np.column_stack([objects.boxes, objects.labels])
    for _ in range(len(rows) - len(np.unique(rows, axis=0))):
        findings.add("same_box", str(sample.path))
    if size and sample.size is None:
        for _ in range((objects.boxes[:, 2:] > np.add(size[::-1], 1)).any(axis=1).sum()):
            findings.add("outlying", str(sample.path))


def _label_notes(
    samples: Mapping[Path, Sample], by_class: Mapping[str, Mapping[str, int]]
) -> Iterator[str]:
    objects = [sample.objects for sample in samples.values()]
    if count := sum(not len(one) for one in objects):
        yield f"{count} images have no objects. They are kept, as background."
    if count := sum(int(one.crowd.sum()) for one in objects):
        yield f"{count} boxes are crowds, which are neither trained on nor counted as misses."
    if count := sum(int(one.difficult.sum()) for one in objects):
        yield f"{count} boxes are marked as difficult, which only VOC's metric leaves out."
    if count := sum(len(one) > _USUAL_MAX_DETS for one in objects):
        yield f"{count} images have over {_USUAL_MAX_DETS} objects. --data lets NMS keep more."
    totals = Counter({name: sum(counts.values()) for name, counts in by_class.items()})
    if used := (+totals).most_common():
        (commonest, most), (rarest, least) = used[0], used[-1]
        if most >= _IMBALANCE * least:
            yield f"The classes are unbalanced: '{commonest}' has {most} boxes, '{rarest}' {least}."


@dataclass(frozen=True)
class _Boxes:
    corners: NDArray[np.floating]
    limits: NDArray[np.floating]  # the width and height of each one's image

    @classmethod
    def of(cls, samples: list[Sample], sizes: Mapping[Path, tuple[int, int]]) -> _Boxes:
        corners = np.concatenate([np.zeros((0, 4)), *(sample.objects.boxes for sample in samples)])
        limits = np.reshape([(one.size or sizes[one.path])[::-1] for one in samples], (-1, 2))
        return cls(corners, limits.repeat([len(sample.objects) for sample in samples], axis=0))

    @property
    def sides(self) -> NDArray[np.floating]:
        return self.corners[:, 2:] - self.corners[:, :2]

    def size_figures(self) -> dict[str, Any]:
        """A box's side is the root of its area, in pixels."""
        areas = self.sides.prod(axis=1)
        counts, _ = np.histogram(areas, [0, *_AREAS.values()])
        sides = np.percentile(np.sqrt(areas) if len(areas) else 0, [0, 50, 100]).round(1)
        figures = dict(zip(_AREAS, counts.tolist(), strict=True))
        return figures | dict(zip(("least", "median", "greatest"), sides.tolist(), strict=True))

    def notes(self) -> Iterator[str]:
        low, high = self.corners[:, :2], self.corners[:, 2:]
        beyond = np.maximum(-low, high - self.limits).max(axis=1)
        if count := ((beyond > 1e-3) & (beyond <= 1)).sum():
            yield f"{count} boxes pass their image's border by a pixel or less, and are clipped."
        at_far_edge = (high == self.limits).any(axis=1).sum()
        if at_far_edge >= _ENOUGH_TO_TELL and low.min() == 1:
            yield (
                f"Coordinates seem to be 1-based: {at_far_edge} boxes touch the far edges, and "
                "none has a 0. They are used as they stand."
            )
        if count := ((self.sides / self.limits).max(axis=1) < _TINY_SHARE).sum():
            yield (
                f"{count} boxes would be under 4 pixels at an input of 320. To find such objects, "
                "use a larger input or --slice_infer."
            )
