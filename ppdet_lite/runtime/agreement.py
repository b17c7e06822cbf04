"""Whether two ways of running a model give the same answer."""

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
_TIE = 1e-4  # scores this close may change places when sums are taken in another order
_CLOSE_CALLS = 0.05  # the share of detections whose suppression may turn on the last bit


@dataclass(frozen=True)
class Difference:
    """The largest differences among the boxes compared, and how many had no counterpart."""

    compared: int = 0
    box: float = 0.0
    score: float = 0.0
    unmatched: int = 0

    @classmethod
    def largest(cls, parts: Iterable[Difference]) -> Difference:
        table = np.array([astuple(part) for part in parts])
        sums, peaks = table.sum(axis=0), table.max(axis=0)
        return cls(int(sums[0]), float(peaks[1]), float(peaks[2]), int(sums[3]))

    @property
    def is_small(self) -> bool:
        return (
            self.box <= BOX_TOLERANCE
            and self.score <= SCORE_TOLERANCE
            and self.unmatched <= _CLOSE_CALLS * self.compared
        )

    def __str__(self) -> str:
        lone = f"; {self.unmatched} have no counterpart" if self.unmatched else ""
        return f"{self.box:.2g} px and {self.score:.2g} in score, over {self.compared} boxes{lone}"


def between_detections(expected: Detections, actual: Detections) -> Difference:
    """Each detection of either side against its counterpart on the other."""
    if not (len(expected) and len(actual)):
        return Difference(len(expected) + len(actual), unmatched=len(expected) + len(actual))
    there, back = _counterparts(expected, actual), _counterparts(actual, expected)
    return Difference(*map(max, astuple(there), astuple(back)))


def between_candidates(
    expected: Sequence[NDArray[Any]], actual: Sequence[NDArray[Any]]
) -> Difference:
    """Boxes and scores before NMS, where no tie can change what is compared with what."""
    count = expected[0].size // 4
    if [array.shape for array in expected] != [array.shape for array in actual]:
        return Difference(count, unmatched=count)
    box, score = (float(np.abs(a - b).max()) for a, b in zip(expected, actual, strict=True))
    return Difference(count, box, score)


def _counterparts(these: Detections, others: Detections) -> Difference:
    box_gaps = np.abs(these.boxes[:, None] - others.boxes).max(axis=2)
    score_gaps = np.abs(these.scores[:, None] - others.scores)
    strain = np.maximum(box_gaps / BOX_TOLERANCE, score_gaps / SCORE_TOLERANCE)
    strain[these.labels[:, None] != others.labels] = np.inf
    nearest = strain.argmin(axis=1)
    close = np.flatnonzero(strain.min(axis=1) <= 1).tolist()
    rows = np.array([row for row in close if _columns_agree(these, row, others, nearest[row])], int)
    # Of those that tie for the last place, a limit on their number may keep any.
    ties = np.abs(these.scores - others.scores.min()) <= _TIE
    unmatched = int(np.delete(~ties, rows).sum())
    box, score = (
        float(gaps[rows, nearest[rows]].max(initial=0)) for gaps in (box_gaps, score_gaps)
    )
    return Difference(len(rows) + unmatched, box, score, unmatched)


def _columns_agree(these: Detections, row: int, others: Detections, other_row: int) -> bool:
    return these.extra.keys() == others.extra.keys() and all(
        column.is_close(row, others.extra[name], other_row) for name, column in these.extra.items()
    )


def drawn_samples() -> list[Sample]:
    """Three pictures of different sizes, for checks that have no photographs at hand."""
    rng = np.random.default_rng(0)
    samples = []
    for number, (height, width) in enumerate([(240, 320), (330, 250), (200, 390)]):
        image = cv2.resize(rng.integers(0, 256, (6, 6, 3), np.uint8), (width, height))
        for x, y, radius in rng.integers(8, (width, height, 50), (12, 3)).tolist():
            cv2.circle(image, (x, y), radius, rng.integers(0, 256, 3).tolist(), cv2.FILLED)
        image = cv2.add(image, rng.integers(0, 24, image.shape, np.uint8))
        samples.append(Sample(number, Path(f"drawn picture {number}"), image=np.asarray(image)))
    return samples
