"""Compare the outputs of two ways of running a model, such as live and exported."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.structures import Detections, Sample

BOX_TOLERANCE = 0.5  # pixels
SCORE_TOLERANCE = 0.002
_TIE = 1e-4  # scores this close may swap places when sums are computed in another order
_MAX_UNMATCHED_FRACTION = 0.05  # a rounding error can change which boxes NMS keeps


@dataclass(frozen=True)
class Difference:
    """The largest differences among the boxes compared, and how many had no match."""

    compared: int = 0
    box: float = 0.0
    score: float = 0.0
    unmatched: int = 0

    @classmethod
    def largest(cls, parts: Iterable[Difference]) -> Difference:
        """Combine the differences of several images."""
        compared, box, score, unmatched = np.array([astuple(part) for part in parts]).T
        return cls(int(compared.sum()), float(box.max()), float(score.max()), int(unmatched.sum()))

    @property
    def is_small(self) -> bool:
        return (
            self.box <= BOX_TOLERANCE
            and self.score <= SCORE_TOLERANCE
            and self.unmatched <= _MAX_UNMATCHED_FRACTION * self.compared
        )

    def __str__(self) -> str:
        text = f"{self.box:.2g} px and {self.score:.2g} in score, over {self.compared} boxes"
        return f"{text}; {self.unmatched} have no match" if self.unmatched else text


def compare_detections(expected: Detections, actual: Detections) -> Difference:
    """Match the detections in both directions, and return the larger differences."""
    if not (len(expected) and len(actual)):
        return Difference(len(expected) + len(actual), unmatched=len(expected) + len(actual))
    forward, backward = _match(expected, actual), _match(actual, expected)
    return Difference(*map(max, astuple(forward), astuple(backward)))


def compare_candidates(
    expected: Sequence[NDArray[Any]], actual: Sequence[NDArray[Any]]
) -> Difference:
    """Compare boxes and scores before NMS, element by element, so that ties do not matter."""
    count = expected[0].size // 4
    if [array.shape for array in expected] != [array.shape for array in actual]:
        return Difference(count, unmatched=count)
    box, score = (float(np.abs(a - b).max()) for a, b in zip(expected, actual, strict=True))
    return Difference(count, box, score)


def _match(these: Detections, others: Detections) -> Difference:
    box_gaps = np.abs(these.boxes[:, None] - others.boxes).max(axis=2)
    score_gaps = np.abs(these.scores[:, None] - others.scores)
    distance = np.maximum(box_gaps / BOX_TOLERANCE, score_gaps / SCORE_TOLERANCE)
    distance[these.labels[:, None] != others.labels] = np.inf
    nearest = distance.argmin(axis=1)
    close = np.flatnonzero(distance.min(axis=1) <= 1).tolist()
    rows = np.array([row for row in close if _columns_agree(these, row, others, nearest[row])], int)
    # `keep_top_k` may keep any of the detections that tie for the lowest score.
    ties = np.abs(these.scores - others.scores.min()) <= _TIE
    unmatched = int(np.delete(~ties, rows).sum())
    box = float(box_gaps[rows, nearest[rows]].max(initial=0))
    score = float(score_gaps[rows, nearest[rows]].max(initial=0))
    return Difference(len(rows) + unmatched, box, score, unmatched)


def _columns_agree(these: Detections, row: int, others: Detections, other_row: int) -> bool:
    return these.extra.keys() == others.extra.keys() and all(
        column.is_close(row, others.extra[name], other_row) for name, column in these.extra.items()
    )


def synthetic_samples() -> list[Sample]:
    """Three synthetic images of different sizes, for checks that have no real images."""
    rng = np.random.default_rng(0)
    samples = []
    for number, (height, width) in enumerate([(240, 320), (330, 250), (200, 390)]):
        image = cv2.resize(rng.integers(0, 256, (6, 6, 3), np.uint8), (width, height))
        for x, y, radius in rng.integers(8, (width, height, 50), (12, 3)).tolist():
            cv2.circle(image, (x, y), radius, rng.integers(0, 256, 3).tolist(), cv2.FILLED)
        image = cv2.add(image, rng.integers(0, 24, image.shape, np.uint8))
        samples.append(Sample(number, Path(f"synthetic image {number}"), image=np.asarray(image)))
    return samples
