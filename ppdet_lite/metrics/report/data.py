"""The report's figures as plain data. A figure with nothing behind it is None."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.metrics.coco import CLASS_FIGURES
from ppdet_lite.metrics.outcomes import THRESHOLDS, WRONG, Kind, Outcomes, best_step
from ppdet_lite.metrics.scores import LabelledImages, Scores, distinct_names
from ppdet_lite.redaction import shareable

Figures = dict[str, Any]

_RECALLS = np.linspace(0, 1, 101)  # COCO's, to the last bit, so that a curve's mean is its AP
_WORST_IMAGES = 12


def figures_of(
    outcomes: Outcomes, dataset: LabelledImages, coco: Scores, voc: Scores | None
) -> Figures:
    truth, found, classes = outcomes.truth, outcomes.found, dataset.classes
    objects = np.bincount(truth.objects.labels[outcomes.counted], minlength=len(classes))
    ranked = outcomes.rows(-np.inf, Kind.CORRECT, *WRONG)
    ranked = ranked[np.lexsort((found.images[ranked], -found.scores[ranked]))]  # ties as in COCO
    scores, hits = found.scores[ranked], outcomes.kinds[ranked] == Kind.CORRECT
    overall = _curves(scores, hits, objects.sum())
    step = best_step(overall["f1"])
    threshold = float(THRESHOLDS[step])
    errors = _errors_by(outcomes, threshold, found.labels, truth.objects.labels, len(classes))

    by_class, labels = [], found.labels[ranked]
    for label, name in enumerate(distinct_names(classes)):
        own = labels == label
        curves = _curves(scores[own], hits[own], objects[label])
        by_class.append(
            {"id": int(classes[label].id), "name": name, "objects": int(objects[label])}
            | {key: coco.class_figures[key].get(name) for key in CLASS_FIGURES}
            | ({"mask_ap": coco.mask_per_class.get(name)} if coco.mask_per_class else {})
            | ({"voc_ap": voc.per_class.get(name)} if voc else {})
            | _at(curves, step, is_defined=objects[label] > 0)
            | {
                "best_threshold": THRESHOLDS[best_step(curves["f1"])] if hits[own].any() else None,
                "errors": {kind: int(counts[label]) for kind, counts in errors.items()},
                "curves": _rounded(curves) if objects[label] else None,
            }
        )
    return {
        "images": len(truth.samples),
        "objects": int(objects.sum()),
        "detections": len(found.scores),
        "metrics": {key: None if value < 0 else value for key, value in coco.values.items()}
        | ({"voc_map": voc.values["bbox_ap"]} if voc else {}),
        "suggested": {"threshold": threshold, "correct": int(hits[scores >= threshold].sum())}
        | _at(overall, step, is_defined=objects.sum() > 0),
        "errors": {kind: int(counts.sum()) for kind, counts in errors.items()},
        "curves": _rounded(overall),
        "classes": by_class,
        "confusion": _confusion(outcomes, threshold, len(classes)).tolist(),
        "worst_images": _worst_images(outcomes, threshold, dataset.source),
    }


def _curves(
    scores: NDArray[np.float64], hits: NDArray[np.bool_], objects: int
) -> dict[str, NDArray[np.float64]]:
    """From detections by falling score. Precision is NaN where none is left."""
    right = np.concatenate([[0], np.cumsum(hits)])
    kept = np.searchsorted(-scores, -THRESHOLDS, side="right")
    precisions = right[1:] / np.arange(1, len(right))
    first_to_reach = np.searchsorted(right[1:] / max(objects, 1), _RECALLS)
    best_from_here = np.append(np.maximum.accumulate(precisions[::-1])[::-1], 0)
    return {
        "precision": np.where(kept > 0, right[kept] / np.maximum(kept, 1), np.nan),
        "recall": right[kept] / max(objects, 1),
        "f1": 2 * right[kept] / np.maximum(kept + objects, 1),
        "precision_by_recall": best_from_here[first_to_reach],
    }


def _at(curves: Mapping[str, NDArray[np.float64]], step: int, is_defined: bool) -> Figures:
    values = {key: _number(curves[key][step]) for key in ("precision", "recall", "f1")}
    return values if is_defined else values | {"recall": None, "f1": None}


def _rounded(curves: Mapping[str, NDArray[np.float64]]) -> Figures:
    return {key: list(map(_number, curve.tolist())) for key, curve in curves.items()}


def _number(value: float) -> float | None:
    return None if value != value else round(float(value), 4)


def _errors_by(
    outcomes: Outcomes,
    threshold: float,
    of_detections: NDArray[np.integer],
    of_objects: NDArray[np.integer],
    groups: int,
) -> dict[str, NDArray[np.intp]]:
    """The count of each kind of error in each group, be they classes or images."""
    members = {kind.name.lower(): of_detections[outcomes.rows(threshold, kind)] for kind in WRONG}
    members["missed"] = of_objects[outcomes.missed(threshold)]
    return {kind: np.bincount(rows, minlength=groups) for kind, rows in members.items()}


def _confusion(outcomes: Outcomes, threshold: float, classes: int) -> NDArray[np.int64]:
    """[labelled, detected], with "nothing" last. Each object and detection is in it once."""
    found, labels = outcomes.found, outcomes.truth.objects.labels
    misnamed = outcomes.rows(threshold, Kind.CLASS)
    misnamed = misnamed[
        np.isin(outcomes.targets[misnamed], outcomes.without(threshold, Kind.CORRECT))
    ]
    misnamed = misnamed[np.argsort(-found.scores[misnamed], kind="stable")]
    misnamed = misnamed[np.unique(outcomes.targets[misnamed], return_index=True)[1]]
    paired = np.concatenate([outcomes.rows(threshold, Kind.CORRECT), misnamed])
    spare = np.setdiff1d(outcomes.rows(threshold, *WRONG), paired)
    matrix = np.zeros((classes + 1, classes + 1), np.int64)
    np.add.at(matrix, (labels[outcomes.targets[paired]], found.labels[paired]), 1)
    matrix[-1, :-1] = np.bincount(found.labels[spare], minlength=classes)
    matrix[:-1, -1] = np.bincount(labels[outcomes.missed(threshold)], minlength=classes)
    return matrix


def _worst_images(outcomes: Outcomes, threshold: float, source: Path) -> list[Figures]:
    truth = outcomes.truth
    errors = _errors_by(
        outcomes, threshold, outcomes.found.images, truth.images, len(truth.samples)
    )
    totals = np.sum(list(errors.values()), axis=0)
    return [
        {
            "image_id": int(truth.samples[image].image_id),
            "path": _shareable_image(truth.samples[image].path, source),
            "objects": int(outcomes.counted[truth.images == image].sum()),
            "errors": {kind: int(counts[image]) for kind, counts in errors.items()},
        }
        for image in np.argsort(-totals, kind="stable")[:_WORST_IMAGES]
        if totals[image]
    ]


def _shareable_image(image: Path, source: Path) -> str:
    """Sub-folders within the data set are kept, since they tell images of one name apart."""
    root = source.absolute() if source.is_dir() else source.absolute().parent
    if image.absolute().is_relative_to(root) and root not in Path.home().parents:
        return Path(shareable(root), image.absolute().relative_to(root)).as_posix()
    return shareable(image)
