"""OC-SORT (arXiv:2203.14360), which trusts a track's observations over its filter's guesses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppdet_lite.config import Count, Fraction, NonNegative, NonNegativeInt, register
from ppdet_lite.tracking.kalman import Box, BoxFilter
from ppdet_lite.tracking.matching import Array, Matching
from ppdet_lite.tracking.track import Track
from ppdet_lite.tracking.tracker import Tracker

_WEAK_SCORE, _WEAK_IOU = 0.1, 0.5


@register
@dataclass(kw_only=True)
class OCSORTTracker(Tracker):
    """OC-SORT, under PaddleDetection's names.

    With `use_angle_cost`, a detection gains up to `inertia` / 2 if it lies in the direction that
    a track took over its last `delta_t` observations. `use_byte` adds ByteTrack's weak detections.
    """

    det_thresh: Fraction = 0.6
    iou_threshold: Fraction = 0.2
    max_age: NonNegativeInt = 30
    delta_t: Count = 3
    inertia: NonNegative = 0.2
    use_angle_cost: bool = True
    use_byte: bool = True

    @property
    def start_score(self) -> float:
        return self.det_thresh if self.threshold is None else self.threshold

    @property
    def kept_frames(self) -> int:
        return self.max_age

    def associate(self, matching: Matching) -> None:
        scores, min_iou = matching.found.scores, self.iou_threshold
        is_strong = scores >= self.start_score
        bonus = self._direction_bonus if self.use_angle_cost else None
        matching.match(self.tracks, is_strong, min_iou, bonus=bonus)
        if self.use_byte:
            recent = [track for track in self.tracks if track.id and not track.misses]
            matching.match(recent, ~is_strong & (scores >= _WEAK_SCORE), _WEAK_IOU)
        matching.match(self.tracks, is_strong, min_iou, box_of=lambda track: track.trail[-1].box)

    def correct(self, track: Track, box: Box, seconds: float) -> BoxFilter:
        """After a gap, run the filter again along the straight path between the observations."""
        last, steps, state = track.trail[-1], track.misses + 1, track.last_corrected
        for step in range(1, steps + 1):
            state = state.predicted((seconds - last.seconds) / steps)
            state = state.corrected(last.box + (box - last.box) * step / steps)
        return state

    def _direction_bonus(self, tracks: Sequence[Track], boxes: Array) -> Array:
        trails = [track.trail for track in tracks]
        earlier = _centres([one[max(0, len(one) - 1 - self.delta_t)].box for one in trails])
        taken = _unit(_centres([one[-1].box for one in trails]) - earlier)
        offered = _unit(_centres(boxes) - earlier[:, None])
        cosines = (taken[:, None] * offered).sum(axis=2).clip(-1, 1)
        return self.inertia * np.arcsin(cosines) / np.pi


def _centres(boxes: Sequence[Box] | Array) -> Array:
    return np.reshape(boxes, (-1, 2, 2)).mean(axis=1)


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)
