"""ByteTrack (arXiv:2110.06864): weak detections may continue a track, but never start one."""

from __future__ import annotations

from dataclasses import dataclass

from ppdet_lite.config import Fraction, NonNegativeInt, register
from ppdet_lite.tracking.matching import Matching
from ppdet_lite.tracking.tracker import Tracker

_START_MARGIN = 0.1
_WEAK_IOU, _UNCONFIRMED_IOU = 0.5, 0.2


@register
@dataclass(kw_only=True)
class JDETracker(Tracker):
    """ByteTrack, under PaddleDetection's names.

    A detection is strong from `conf_thres`, and starts a track from 0.1 more. With `use_byte`, it
    is weak from `low_conf_thres`. A strong one matches if 1 - IoU is below `match_thres`.
    """

    conf_thres: Fraction = 0.6
    low_conf_thres: Fraction = 0.1
    match_thres: Fraction = 0.85
    track_buffer: NonNegativeInt = 30
    use_byte: bool = True

    @property
    def start_score(self) -> float:
        return self.conf_thres + _START_MARGIN if self.threshold is None else self.threshold

    @property
    def kept_frames(self) -> int:
        return self.track_buffer

    def associate(self, matching: Matching) -> None:
        scores = matching.found.scores
        is_strong = scores >= self.start_score - _START_MARGIN
        confirmed = [track for track in self.tracks if track.id]
        matching.match(confirmed, is_strong, 1 - self.match_thres)
        if self.use_byte:
            recent = [track for track in confirmed if not track.misses]
            matching.match(recent, ~is_strong & (scores >= self.low_conf_thres), _WEAK_IOU)
        matching.match([one for one in self.tracks if not one.id], is_strong, _UNCONFIRMED_IOU)
