"""One object's state and past."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ppdet_lite.tracking.kalman import Box, BoxFilter

TRACK_ID = "track_id"  # the column's name
TRAIL_LENGTH = 60  # observations


class Observation(NamedTuple):
    frame: int
    seconds: float
    box: Box  # the detector's
    score: float


Trails = Mapping[int, Sequence[Observation]]
"""The last observations of each track that has not ended, by its id."""


class Track:
    """Its `id` is 0 until it is confirmed. `misses` are the frames since its last detection."""

    def __init__(self, box: Box) -> None:
        self.id, self.misses = 0, 0
        self.filter = self.last_corrected = BoxFilter.of(box)
        self.trail: deque[Observation] = deque(maxlen=TRAIL_LENGTH)
        self.votes: dict[int, float] = defaultdict(float)

    @property
    def label(self) -> int:
        """The class with the highest sum of scores, since a detector may waver between two."""
        return max(self.votes, key=self.votes.__getitem__)
