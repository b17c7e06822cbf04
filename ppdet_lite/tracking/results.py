"""A frame's tracks, and their picture."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, fields

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ppdet_lite.tasks import Result
from ppdet_lite.tasks.drawing import colour_of, line_width
from ppdet_lite.tasks.fonts import font_for
from ppdet_lite.tracking.counting import Counters, Counts
from ppdet_lite.tracking.track import TRACK_ID, Trails
from ppdet_lite.tracking.tracker import Tracker

_YELLOW = (255, 220, 0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrackResult(Result):
    """The tracked objects in one frame. `counts` are those of the lines and zones so far."""

    counts: Counts
    trails: Trails
    counters: Counters = field(repr=False)

    @property
    def ids(self) -> NDArray[np.integer]:
        """Each object's track id, from 1."""
        return self.unclipped.extra[TRACK_ID].values

    def draw(self, threshold: float | None = None) -> NDArray[np.uint8]:
        """The image, as RGB, with the objects, their ids and trails, the lines and the zones."""
        pixels, width = self.image.copy(), line_width(self.image)
        shown = self.above(threshold or 0)
        for track, label in zip(shown.extra[TRACK_ID], shown.labels, strict=True):
            points = np.array([self.counters.anchor_of(one.box) for one in self.trails[track]])
            cv2.polylines(pixels, [_rounded(points)], False, colour_of(label), width, cv2.LINE_AA)
        for one in self.counters.all:
            cv2.polylines(pixels, [_rounded(one.points)], True, _YELLOW, width, cv2.LINE_AA)
        for line in self.counters.lines:
            middle = line.points.mean(axis=0)
            start, end = _rounded(np.array([middle, middle + 12 * width * line.inward])).tolist()
            cv2.arrowedLine(pixels, start, end, _YELLOW, width, cv2.LINE_AA, tipLength=0.4)
        pixels = self.task.draw(pixels, shown.detections, self.classes)
        return _with_counts(pixels, self.counts) if self.counts else pixels


def tracked_results(
    results: Generator[Result, None, None], tracker: Tracker, counters: Counters
) -> Generator[TrackResult, None, None]:
    """`results` are those of a video's frames, with their times."""
    with closing(results):
        for result in results:
            assert result.time is not None
            if not result.frame:
                counters.require_in_picture(*result.image.shape[:2])
            tracked = tracker.update(result.detections, result.time)
            same = {one.name: getattr(result, one.name) for one in fields(Result)}
            same |= {"unclipped": tracked, "threshold": 0.0}
            counts: Counts = {}
            frame = TrackResult(**same, counts=counts, trails=tracker.trails, counters=counters)
            counters.update(dict(zip(frame.ids.tolist(), frame.names, strict=True)), frame.trails)
            counts |= counters.counts
            yield frame
    counters.finish()


def _rounded(points: NDArray[np.float64]) -> NDArray[np.int32]:
    return np.rint(points).astype(np.int32)


def _with_counts(pixels: NDArray[np.uint8], counts: Counts) -> NDArray[np.uint8]:
    """List the totals in the top left corner."""
    picture, size = Image.fromarray(pixels), max(10, round(sum(pixels.shape[:2]) / 70))
    canvas = ImageDraw.Draw(picture)
    for row, (name, kinds) in enumerate(counts.items()):
        totals = ", ".join(f"{sum(by_class.values())} {kind}" for kind, by_class in kinds.items())
        name = " ".join(name.split()) if font_for(name, size) else str(row + 1)
        place, font = (size / 2, size * (0.4 + 1.3 * row)), font_for(name, size)
        canvas.text(place, f"{name}: {totals}", _YELLOW, font, stroke_width=1, stroke_fill="black")
    return np.array(picture)
