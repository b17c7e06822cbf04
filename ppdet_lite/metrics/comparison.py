"""Whether the difference between two evaluations is more than noise: a paired bootstrap."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.metrics.bootstrap import ImageMatches
from ppdet_lite.metrics.report.data import Json

_MIN_IMAGES = 6  # fewer all favour one of two equal models more often than once in twenty


@dataclass(frozen=True)
class Evaluated:
    """An evaluation, as its `eval_report.json` holds it."""

    report: Json

    @cached_property
    def matches(self) -> ImageMatches | None:
        """None in a classifier's report, and in one of version 0.1.0."""
        text = self.report.get("matches")
        return None if text is None else ImageMatches.decode(text, len(self.report["classes"]))

    @cached_property
    def ap(self) -> NDArray[np.float64]:
        """AP and AP50 on the images as they are, and then on each resample."""
        assert self.matches
        once = np.ones((1, len(self.matches.image_hashes)), np.int64)
        return np.concatenate([self.matches.ap(once), self.matches.resampled_ap()])

    def objects(self) -> tuple[list[tuple[int, str]], NDArray[np.float64]]:
        """Each image and class that has objects, and their number and the sum of their boxes."""
        assert self.matches
        matches, names = self.matches, [one["name"].casefold() for one in self.report["classes"]]
        names_in_order, ranks = np.unique(names, return_inverse=True)
        pairs = np.column_stack([matches.object_images, ranks[matches.object_labels]])
        pairs, groups, counts = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
        np.add.at(sums := np.zeros((len(pairs), 4)), groups.ravel(), matches.object_boxes)
        keys = [(image, names_in_order[rank]) for image, rank in pairs.tolist()]
        return keys, np.column_stack([counts, sums])


def mismatch(baseline: Evaluated, other: Evaluated) -> str | None:
    """Why the two cannot be paired, if they cannot."""
    if baseline.report["images"] != other.report["images"]:
        return "scored on different images"
    if not (baseline.matches and other.matches):
        return "no results by image are stored"
    if not np.array_equal(baseline.matches.image_hashes, other.matches.image_hashes):
        return "scored on different images"
    (keys, values), (other_keys, other_values) = baseline.objects(), other.objects()
    # Another label format may round each corner the other way.
    is_same = (
        keys == other_keys and (abs(values - other_values) <= values[:, :1] * [0, 1, 1, 1, 1]).all()
    )
    return None if is_same else "scored against different labels"


def difference(baseline: Evaluated, other: Evaluated) -> tuple[Json, str]:
    """The other's AP and AP50 minus the baseline's with their 95% intervals, and the verdict."""
    deltas, has_enough = other.ap - baseline.ap, baseline.report["images"] >= _MIN_IMAGES
    lows, highs = np.percentile(deltas[1:], [2.5, 97.5], axis=0).round(6).tolist()
    by_metric = {
        name: {
            "value": round(value, 6),
            "low": low,
            "high": high,
            "more_than_noise": has_enough and not low <= 0 <= high,
        }
        for name, value, low, high in zip(
            ("bbox_ap", "bbox_ap50"), deltas[0].tolist(), lows, highs, strict=True
        )
    }
    if not by_metric["bbox_ap"]["more_than_noise"]:
        return by_metric, "within noise" if has_enough else "too few images to tell"
    return by_metric, f"{'better' if lows[0] > 0 else 'worse'}, by more than noise"
