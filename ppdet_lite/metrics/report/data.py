"""The content of `eval_report.json`. An undefined metric is None."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.metrics.matching import (
    FALSE_POSITIVES,
    SCORE_THRESHOLDS,
    Matches,
    MatchType,
    best_index,
)
from ppdet_lite.metrics.scores import Scores, unique_names
from ppdet_lite.redaction import shareable_path

Json = dict[str, Any]
Curves = Mapping[str, NDArray[np.float64]]

_RECALLS = np.linspace(0, 1, 101)  # exactly COCO's, so that the mean of a curve equals its AP
_WORST_IMAGES = 12


def report_data(matches: Matches, coco: Scores, voc: Scores | None) -> Json:
    table, gt = matches.table, matches.table.ground_truth
    objects = np.bincount(gt.labels[matches.counted], minlength=len(gt.classes))
    order = np.flatnonzero(matches.types != MatchType.IGNORED)
    order = order[np.lexsort((table.images[order], -table.scores[order]))]  # ties as in COCO
    scores, labels = table.scores[order], table.labels[order]
    correct = matches.types[order] == MatchType.CORRECT
    overall = _curves(scores, correct, objects.sum())
    index = best_index(overall["f1"])
    threshold = float(SCORE_THRESHOLDS[index])
    errors = _count_errors(matches, threshold, table.labels, gt.labels, len(gt.classes))

    by_class = []
    for label, name in enumerate(unique_names(gt.classes)):
        rows = labels == label
        curves = _curves(scores[rows], correct[rows], objects[label])
        class_threshold = SCORE_THRESHOLDS[best_index(curves["f1"])]
        by_class.append(
            {"id": int(gt.classes[label].id), "name": name, "objects": int(objects[label])}
            | {key: values.get(name) for key, values in coco.class_metrics.items()}
            | ({"mask_ap": coco.mask_per_class.get(name)} if coco.mask_per_class else {})
            | ({"voc_ap": voc.per_class.get(name)} if voc else {})
            | _values_at(curves, index, has_objects=objects[label] > 0)
            | {
                "best_threshold": class_threshold if correct[rows].any() else None,
                "errors": {kind: int(counts[label]) for kind, counts in errors.items()},
                "curves": _round_curves(curves) if objects[label] else None,
            }
        )
    return {
        "iou": matches.iou_threshold,
        "images": len(gt.samples),
        "objects": int(objects.sum()),
        "detections": len(table.scores),
        "metrics": {key: None if value < 0 else value for key, value in coco.values.items()}
        | ({"voc_map": voc.values["bbox_ap"]} if voc else {}),
        "suggested": {"threshold": threshold, "correct": int(correct[scores >= threshold].sum())}
        | _values_at(overall, index, has_objects=objects.sum() > 0),
        "errors": {kind: int(counts.sum()) for kind, counts in errors.items()},
        "curves": _round_curves(overall),
        "classes": by_class,
        "confusion": _confusion_matrix(matches, threshold).tolist(),
        "worst_images": _worst_images(matches, threshold),
    }


def _curves(scores: NDArray[np.float64], correct: NDArray[np.bool_], objects: int) -> Curves:
    """`scores` are in descending order. Precision is NaN at thresholds that keep no detection."""
    true_positives = np.concatenate([[0], np.cumsum(correct)])
    kept = np.searchsorted(-scores, -SCORE_THRESHOLDS, side="right")
    precisions = true_positives[1:] / np.arange(1, len(true_positives))
    interpolated = np.append(np.maximum.accumulate(precisions[::-1])[::-1], 0)
    recalls = true_positives / max(objects, 1)
    return {
        "precision": np.append(np.nan, precisions)[kept],
        "recall": recalls[kept],
        "f1": 2 * true_positives[kept] / np.maximum(kept + objects, 1),
        "precision_by_recall": interpolated[np.searchsorted(recalls[1:], _RECALLS)],
    }


def _values_at(curves: Curves, index: int, has_objects: bool) -> Json:
    values = {key: _round(curves[key][index]) for key in ("precision", "recall", "f1")}
    return values if has_objects else values | {"recall": None, "f1": None}


def _round_curves(curves: Curves) -> Json:
    return {key: list(map(_round, curve.tolist())) for key, curve in curves.items()}


def _round(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 4)


def _count_errors(
    matches: Matches, threshold: float, groups: NDArray[Any], gt_groups: NDArray[Any], size: int
) -> dict[str, NDArray[np.intp]]:
    """Count each error type by class or by image, given the group of each detection and object."""
    errors = {t.name.lower(): groups[matches.detections(threshold, t)] for t in FALSE_POSITIVES}
    errors["missed"] = gt_groups[matches.missed(threshold)]
    return {kind: np.bincount(members, minlength=size) for kind, members in errors.items()}


def _confusion_matrix(matches: Matches, threshold: float) -> NDArray[np.int64]:
    """[labelled, detected], with background last. Each object and each detection counts once."""
    table, gt = matches.table, matches.table.ground_truth
    # An object is paired with its correct detection, or else with its best misclassified one.
    misclassified = matches.detections(threshold, MatchType.CLASS)
    misclassified = misclassified[np.argsort(-table.scores[misclassified], kind="stable")]
    candidates = np.concatenate([matches.detections(threshold, MatchType.CORRECT), misclassified])
    objects, first = np.unique(matches.gt_indices[candidates], return_index=True)
    unpaired = np.setdiff1d(matches.detections(threshold, *FALSE_POSITIVES), candidates[first])
    matrix = np.zeros((len(gt.classes) + 1,) * 2, np.int64)
    np.add.at(matrix, (gt.labels[objects], table.labels[candidates[first]]), 1)
    np.add.at(matrix[-1], table.labels[unpaired], 1)
    np.add.at(matrix[:, -1], gt.labels[matches.missed(threshold)], 1)
    return matrix


def _worst_images(matches: Matches, threshold: float) -> list[Json]:
    gt = matches.table.ground_truth
    errors = _count_errors(matches, threshold, matches.table.images, gt.images, len(gt.samples))
    totals = np.sum(list(errors.values()), axis=0)
    return [
        {
            "image_id": int(gt.samples[image].image_id),
            "path": shareable_image_path(gt.samples[image].path, gt.source),
            "objects": int(matches.counted[gt.images == image].sum()),
            "errors": {kind: int(counts[image]) for kind, counts in errors.items()},
        }
        for image in np.argsort(-totals, kind="stable")[:_WORST_IMAGES]
        if totals[image]
    ]


def shareable_image_path(image: Path, source: Path) -> str:
    """Keep the sub-folders within the data set, since file names alone can repeat."""
    root = source.absolute() if source.is_dir() else source.absolute().parent
    if image.absolute().is_relative_to(root) and root not in Path.home().parents:
        return Path(shareable_path(root), image.absolute().relative_to(root)).as_posix()
    return shareable_path(image)
