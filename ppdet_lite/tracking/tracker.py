"""What all trackers share: how a track starts, gets its id and ends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ppdet_lite.config import Between, Fraction, NonNegative
from ppdet_lite.structures import Detections
from ppdet_lite.structures.columns import Column
from ppdet_lite.tracking.kalman import Box, BoxFilter
from ppdet_lite.tracking.matching import Matching
from ppdet_lite.tracking.track import TRACK_ID, TRAIL_LENGTH, Observation, Track, Trails

_STATED_FRAME_RATE = 30  # of a config's numbers of frames, as in PaddleDetection
_SURVIVED_FRAMES = 2.5  # however low the frame rate
_FAST_MARGIN, _FAST_IOU = 0.75, 0.15


@dataclass(kw_only=True)
class Tracker(ABC):
    """Gives each object of one video an id. A subclass pairs detections with tracks.

    `threshold` is the lowest score that starts a track, and replaces the subclass's own keys for
    that. A track gets its id after `min_hits` detections in a row, or at once in the first frame.
    A box is ignored if its area is `min_box_area` or less, or if its width is over
    `vertical_ratio` times its height.
    """

    threshold: Fraction | None = None
    min_hits: Annotated[int, Between(0, TRAIL_LENGTH)] = 3
    min_box_area: NonNegative = 0
    vertical_ratio: float = 0

    def __post_init__(self) -> None:
        self.tracks: list[Track] = []
        self.last_id = 0
        self._seconds: float | None = None
        self._step = np.inf

    @property
    @abstractmethod
    def start_score(self) -> float:
        """The lowest score that starts a track."""

    @property
    @abstractmethod
    def kept_frames(self) -> int:
        """For how long a track outlasts its last detection, at 30 frames a second."""

    @abstractmethod
    def associate(self, matching: Matching) -> None:
        """Pair `self.tracks` with the detections."""

    def correct(self, track: Track, box: Box, seconds: float) -> BoxFilter:
        return track.filter.corrected(box)

    @property
    def trails(self) -> Trails:
        return {track.id: tuple(track.trail) for track in self.tracks if track.id}

    def update(self, found: Detections, seconds: float) -> Detections:
        """Those of a frame's detections that belong to a track, with the column `track_id`.

        Their boxes and classes are the tracks'. `found.image_id` is the frame's number.
        """
        is_first = self._seconds is None
        self._advance(seconds)
        matching = Matching(found := self._usable(found))
        self.associate(matching)
        # A small, fast object may not overlap its own last box until its speed is known.
        recent = [track for track in self.tracks if not track.misses]
        matching.match(recent, found.scores >= self.start_score, _FAST_IOU, margin=_FAST_MARGIN)
        for track in self.tracks:
            if (row := matching.rows.get(track)) is None:
                track.misses += 1
            else:
                track.filter = track.last_corrected = self.correct(track, found.boxes[row], seconds)
                track.misses = 0
        self.tracks = [track for track in self.tracks if track.id or not track.misses]
        self._start_tracks(matching)
        for track, row in matching.rows.items():
            score = float(found.scores[row])
            track.trail.append(Observation(found.image_id, seconds, found.boxes[row], score))
            track.votes[int(found.labels[row])] += score
            if not track.id and (is_first or len(track.trail) >= self.min_hits):
                track.id = self.last_id = self.last_id + 1
        return _confirmed(matching)

    def _advance(self, seconds: float) -> None:
        if self._seconds is not None:
            lifetime = max(self.kept_frames / _STATED_FRAME_RATE, _SURVIVED_FRAMES * self._step)
            self.tracks = [t for t in self.tracks if seconds - t.trail[-1].seconds <= lifetime]
            self._step = seconds - self._seconds
            for track in self.tracks:
                track.filter = track.filter.predicted(self._step)
        self._seconds = seconds

    def _usable(self, found: Detections) -> Detections:
        boxes = found.boxes.astype(np.float64)
        boxes[~np.isfinite(boxes).all(axis=1)] = 0
        width, height = (boxes[:, 2:] - boxes[:, :2]).T
        keep = (width > 0) & (width * height > self.min_box_area)
        if self.vertical_ratio > 0:
            keep &= width <= self.vertical_ratio * height
        return replace(found, boxes=boxes).select(keep)

    def _start_tracks(self, matching: Matching) -> None:
        found = matching.found
        rows = matching.free_rows(found.scores >= self.start_score)
        for row in rows[np.argsort(-found.scores[rows], kind="stable")]:
            if not matching.repeats_a_pair(row):
                self.tracks.append(track := Track(found.boxes[row]))
                matching.rows[track] = row


def _confirmed(matching: Matching) -> Detections:
    tracks = sorted((track for track in matching.rows if track.id), key=matching.rows.__getitem__)
    kept = matching.found.select(np.array([matching.rows[track] for track in tracks], int))
    return replace(
        kept,
        boxes=np.array([track.filter.box for track in tracks], np.float32).reshape(-1, 4),
        labels=np.array([track.label for track in tracks], np.int64),
        extra={**kept.extra, TRACK_ID: Column(np.array([one.id for one in tracks], np.int64))},
    )
