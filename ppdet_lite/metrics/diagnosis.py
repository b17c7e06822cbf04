"""Warnings that explain an AP of zero, or an AP that a limit on detections holds down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ppdet_lite.metrics.matching import Matches, MatchType
from ppdet_lite.metrics.tables import DetectionTable
from ppdet_lite.redaction import shareable_path

_CONFIDENT_SCORE = 0.3
_MIN_TOP_K = 10
_UNTRAINED_ADVICE = (
    "That is usual during warm-up and in the first epochs from scratch. If it lasts, train for "
    "longer, start from pretrained weights, or check the learning rate."
)


def explain_detection_limits(table: DetectionTable, max_dets: int | None) -> Iterator[str]:
    """Warn if the model's `keep_top_k` or the user's `max_dets` is below the object count."""
    gt = table.ground_truth
    objects = np.bincount(gt.images[~gt.crowd], minlength=len(gt.samples))
    detections = np.bincount(table.images, minlength=len(gt.samples))
    # The model's limit is inferred from its detections, which also works for exports and files.
    top_k, most_objects = int(detections.max(initial=0)), int(objects.max(initial=0))
    is_limit = top_k >= _MIN_TOP_K and (top_k % 10 == 0 or (detections == top_k).sum() > 2)
    if is_limit and (limited := int(((objects > top_k) & (detections == top_k)).sum())):
        yield (
            f"The model gives at most {top_k} detections an image, but {limited} image(s) hold "
            f"more objects, up to {most_objects}. That caps recall and AP. Raise keep_top_k in the "
            f"config's NMS to {2 * most_objects} (for a DETR, num_queries and num_top_queries)."
        )
    if max_dets:
        pairs = np.column_stack([gt.images, gt.labels])[~gt.crowd]
        if (most := np.unique(pairs, axis=0, return_counts=True)[1].max(initial=0)) > max_dets:
            yield (
                f"max_dets is {max_dets}, but an image holds {most} objects of one class. That "
                "caps recall and AP. Leave max_dets out, and it is chosen to fit the data."
            )


def explain_zero_ap(table: DetectionTable) -> str:
    """The most likely cause, with its remedy."""
    gt = table.ground_truth
    if gt.crowd.all():
        return f"{shareable_path(gt.source)} has no objects to find. Evaluate on labelled images."
    if not len(table.scores):
        return f"The model detects nothing above its score threshold. {_UNTRAINED_ADVICE}"
    if (best := table.scores.max()) < _CONFIDENT_SCORE:
        return f"The model has learnt little: its best score is {best:.3f}. {_UNTRAINED_ADVICE}"
    confident = table.scores >= _CONFIDENT_SCORE
    if abs(table.boxes[confident]).max() <= 2 < gt.boxes.max():
        return "The boxes are fractions of the image, not pixels. Multiply them by its size."
    matches = Matches(table)
    misclassified = matches.detections(_CONFIDENT_SCORE, MatchType.CLASS)
    if 3 * len(misclassified) >= min(confident.sum(), matches.counted.sum()):
        gt_labels = gt.labels[matches.gt_indices[misclassified]]
        pairs = Counter(zip(gt_labels, table.labels[misclassified], strict=True))
        labelled, detected = (gt.classes[label].name for label in pairs.most_common(1)[0][0])
        return (
            f"The boxes are in the right places under the wrong classes: {labelled!r} is mostly "
            f"detected as {detected!r}. Check that the classes have the same ids and order as in "
            "training."
        )
    sizes = np.array([sample.size or (np.inf, np.inf) for sample in gt.samples])
    centres = (table.boxes[confident, :2] + table.boxes[confident, 2:]) / 2
    if (centres[:, ::-1] > sizes[table.images[confident]]).any(axis=1).mean() > 0.25:
        return (
            "Many boxes lie outside their images. Check that the labels state each image's true "
            "size, and that a bbox is [x, y, width, height] in its pixels."
        )
    return (
        "The model's confident boxes miss the labelled objects. That is usual early in training. "
        "Otherwise look at the labels (ppdet-lite check-data draws them), and check that "
        "EvalReader resizes and normalises as TrainReader does."
    )
