"""Why a score is zero, or lower than the model deserves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ppdet_lite.metrics.columns import Found, Truth
from ppdet_lite.metrics.outcomes import Kind, Outcomes
from ppdet_lite.metrics.scores import LabelledImages
from ppdet_lite.redaction import shareable

_ZERO = 0.0005  # the log shows less as 0.000
_SURE = 0.3
_LEAST_CAP = 10
_UNTRAINED = (
    "That is usual during warm-up and in the first epochs from scratch. If it lasts, train for "
    "longer, start from pretrained weights, or check the learning rate."
)


def diagnose(
    dataset: LabelledImages, outcomes: Outcomes, ap: float | None, max_dets: int | None
) -> list[str]:
    """Sentences for the log and the report. `max_dets` is the metric's, if the user set one."""
    truth, found = outcomes.truth, outcomes.found
    notes = list(_caps(truth, found, max_dets))
    if ap is not None and ap < _ZERO:
        notes.append(f"AP is zero. {_reason_for_zero(dataset, truth, found)}")
    return notes


def _caps(truth: Truth, found: Found, max_dets: int | None) -> Iterator[str]:
    """The model's cap is read off its detections, so exported models and files show it too."""
    counted = ~truth.objects.crowd
    objects = np.bincount(truth.images[counted], minlength=len(truth.samples))
    detections = np.bincount(found.images, minlength=len(truth.samples))
    cap, fullest = int(detections.max(initial=0)), int(objects.max(initial=0))
    is_cap = cap >= _LEAST_CAP and (cap % 10 == 0 or (detections == cap).sum() > 2)
    if is_cap and (crowded := int(((objects > cap) & (detections == cap)).sum())):
        yield (
            f"The model gives at most {cap} detections an image, but {crowded} image(s) hold more "
            f"objects, up to {fullest}. That caps recall and AP. Raise keep_top_k in the config's "
            f"NMS to {2 * fullest} (for a DETR, num_queries and num_top_queries)."
        )
    if max_dets:
        pairs = np.column_stack([truth.images, truth.objects.labels])[counted]
        if (most := np.unique(pairs, axis=0, return_counts=True)[1].max(initial=0)) > max_dets:
            yield (
                f"max_dets is {max_dets}, but an image holds {most} objects of one class. That "
                "caps recall and AP. Leave max_dets out, and it follows the data."
            )


def _reason_for_zero(dataset: LabelledImages, truth: Truth, found: Found) -> str:
    counted = ~truth.objects.crowd
    if not counted.any():
        return f"{shareable(dataset.source)} has no objects to find. Evaluate on labelled images."
    if not len(found.scores):
        return f"The model detects nothing above its score threshold. {_UNTRAINED}"
    if (best := found.scores.max()) < _SURE:
        return f"The model has learnt little: its best score is {best:.3f}. {_UNTRAINED}"
    sure = found.scores >= _SURE
    if abs(found.boxes[sure]).max() <= 2 < truth.objects.boxes.max():
        return "The boxes are shares of the image, not pixels. Multiply them by its size."
    outcomes = Outcomes.of(truth, found, 0.5, counted)
    misnamed = outcomes.rows(_SURE, Kind.CLASS)
    if 3 * len(misnamed) >= min(sure.sum(), counted.sum()):
        labels = truth.objects.labels[outcomes.targets[misnamed]]
        [(pair, _)] = Counter(zip(labels, found.labels[misnamed], strict=True)).most_common(1)
        labelled, detected = (dataset.classes[label].name for label in pair)
        return (
            f"The boxes are in the right places under the wrong classes: {labelled!r} is mostly "
            f"detected as {detected!r}. Check that the classes have the same ids and order as in "
            "training."
        )
    sizes = np.array([sample.size or (np.inf, np.inf) for sample in truth.samples])
    centres = (found.boxes[sure, :2] + found.boxes[sure, 2:]) / 2
    if (centres[:, ::-1] > sizes[found.images[sure]]).any(axis=1).mean() > 0.25:
        return (
            "Many boxes lie outside their images. Check that the labels state each image's true "
            "size, and that a bbox is [x, y, width, height] in its pixels."
        )
    return (
        "The model is sure of boxes that miss the labelled objects. Early in training that "
        "passes. Otherwise look at the labels (ppdet-lite check-data draws them), and check that "
        "EvalReader resizes and normalises as TrainReader does."
    )
