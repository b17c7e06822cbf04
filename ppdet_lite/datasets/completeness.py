"""Refuse a data set that lacks images, boxes or columns."""

from __future__ import annotations

from collections.abc import Sequence

from ppdet_lite.columns import KEYPOINTS
from ppdet_lite.columns.masks import MASKS, masks_of
from ppdet_lite.datasets.dataset import Dataset, LabelledDataset
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.datasets.object_crops import ObjectCrops
from ppdet_lite.errors import DataError
from ppdet_lite.structures import ColumnTypes

_MAX_UNUSABLE_FRACTION = 0.1


def require_all_images(dataset: Dataset) -> None:
    """Evaluation allows no missing image."""
    if dataset.missing:
        raise DataError(
            f"{dataset.source} labels images that do not exist: {some_of(dataset.missing, 5)}. "
            "A score without them would mislead. Restore them, or remove them from that file."
        )


def require_complete(dataset: Dataset) -> None:
    """Training allows a small fraction of missing images and unusable boxes, in each source."""
    for part in dataset.parts.values():
        require_complete(part)
    refuse_too_many(
        dataset,
        *dataset.missing_images(),
        "labelled images are missing",
        "Restore the images, or remove their labels.",
    )
    if isinstance(dataset, LabelledDataset):
        refuse_too_many(
            dataset,
            *dataset.unusable_boxes(),
            "objects have no box, or one with no width or height",
            "Correct or remove them. COCO's bbox is [x, y, width, height], and VOC's has corners.",
        )


def refuse_too_many(
    dataset: Dataset,
    places: Sequence[object],
    total: int,
    problem: str,
    remedy: str,
    limit: float = _MAX_UNUSABLE_FRACTION,
) -> None:
    """`limit` is a fraction of `total`. One case is always allowed, however small the data set."""
    if len(places) > max(limit * total, 1):
        raise DataError(
            f"{dataset.source}: {len(places)} of {total} {problem}, which is over "
            f"{100 * limit:g}%: {some_of(places)}. {remedy}"
        )


def require_columns(dataset: Dataset, columns: ColumnTypes) -> Dataset:
    """The data set with the columns that a model is trained on, all of which it must have.

    A top-down pose model gets a sample for each object.
    """
    if not columns:
        return dataset
    dataset = dataset.with_columns(columns)
    for name, column in columns.items():
        for part in [dataset] if name == MASKS else dataset.parts.values() or [dataset]:
            if _lacks(part, name):
                raise DataError(
                    f"This model learns {name}, but no object in {part.source} has a "
                    f"'{column.key_in_labels(name)}'. Use labels that have them, or a model "
                    f"without {name}."
                )
    needs_crops = getattr(columns.get(KEYPOINTS), "one_per_sample", False)
    if needs_crops and not isinstance(dataset, ObjectCrops):
        return ObjectCrops(dataset, for_training=True)
    return dataset


def _lacks(dataset: Dataset, name: str) -> bool:
    """Masks need only one object that has one, since the others are learnt as boxes."""
    first = next((sample.objects for sample in dataset if sample.objects), None)
    if first and name == MASKS and name in first.extra:
        return not any(any(masks_of(sample.objects).values) for sample in dataset)
    return first is not None and name not in first.extra
