"""MOTChallenge's text files. A row is frame, id, left, top, width, height, score, x, y, z."""

from __future__ import annotations

import logging
import re
from collections import defaultdict, deque
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text
from ppdet_lite.structures import Detections
from ppdet_lite.tracking.track import TRACK_ID, TRAIL_LENGTH, Observation, Trails

logger = logging.getLogger(__name__)

FRAME, ID, SCORE, CLASS = 0, 1, 6, 7
_COLUMNS = ("frame", "id", "left", "top", "width", "height", "score", "x", "y", "z")
_LARGEST = 1e9
_MAX_IN_FRAME = 3000  # matching takes memory for each pair of boxes
_HALF_SCORE = 0.3  # this fraction of the median becomes 0.5, and so 0.7 of it becomes 0.7


def read_rows(path: Path) -> NDArray[np.float64]:
    """[N, 10], sorted by frame. Commas or spaces separate the numbers. Missing ones are -1."""
    rows = []
    for number, line in enumerate(read_text(path, DataError, max_bytes=1 << 30).splitlines(), 1):
        cells = re.split(r"\s*,\s*|\s+", line.strip().rstrip(", "))
        if cells == [""]:
            continue
        try:
            row = [float(cell) for cell in cells]
        except ValueError:
            row = []
        is_valid = 6 <= len(row) <= len(_COLUMNS) and all(abs(one) < _LARGEST for one in row)
        if not is_valid or row[FRAME] < 0 or row[FRAME] % 1 or row[ID] % 1:
            raise DataError(
                f"{path}:{number}: '{line[:80]}' is not a row of MOTChallenge's. Write the numbers "
                f"{', '.join(_COLUMNS[:7])}, with commas between them and no header."
            )
        rows.append(row + [-1] * (len(_COLUMNS) - len(row)))
    table = np.reshape(rows, (-1, len(_COLUMNS)))
    if (most := np.unique(table[:, FRAME], return_counts=True)[1].max(initial=0)) > _MAX_IN_FRAME:
        raise DataError(
            f"{path} has {most} boxes in one frame, and the limit is {_MAX_IN_FRAME}. Check that "
            "the first column is the frame, or leave out the lowest scores."
        )
    return table[np.argsort(table[:, FRAME], kind="stable")]


def read_detections(path: Path, threshold: float | None) -> tuple[list[Detections], float | None]:
    """The frames that have detections, and an empty one after each run of them.

    An `image_id` is the file's frame minus 1. The eighth column is the class where it holds one.
    `threshold` is in the file's units, and is returned in those of the frames: from 0 to 1.
    """
    rows = read_rows(path)
    (scores, threshold), labels = _scaled(rows[:, SCORE], threshold, path), rows[:, CLASS]
    if (labels < 0).any() or (labels % 1).any() or (rows[:, CLASS + 1 :] != -1).any():
        labels = np.zeros(len(rows))
    boxes = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
    frames = rows[:, FRAME]
    numbers = np.union1d(frames, frames + 1)[:-1]
    if len(numbers) and numbers[0] > 1:  # objects that appear later are not in the first frame
        numbers = np.insert(numbers, 0, numbers[0] - 1)
    parts = map(slice, np.searchsorted(frames, numbers), np.searchsorted(frames, numbers + 1))
    return [
        Detections(int(number) - 1, boxes[own], scores[own], labels[own].astype(np.int64))
        for number, own in zip(numbers, parts, strict=True)
    ], threshold


def _scaled(
    scores: NDArray[np.float64], threshold: float | None, path: Path
) -> tuple[NDArray[np.float64], float | None]:
    """MOTChallenge's own detectors score on open scales: ACF up to over 100, DPM from below 0."""
    if (abs(scores - 0.5) < 0.501).all():  # allow for rounding
        return scores.clip(0, 1), threshold
    zero = min(scores.min(), 0)
    if (scores == zero).all():  # -1 stands for no score
        return np.ones(len(scores)), threshold
    median = np.median(scores[scores > zero] - zero)

    def scale(stated: Any) -> Any:
        above = np.maximum(stated - zero, 0)
        return above / (above + _HALF_SCORE * median)

    logger.info(
        "The scores in %s run from %g to %g. They are scaled to between 0 and 1, so that %.3g is "
        "0.7. --threshold is in the file's units.",
        *(path, scores.min(), scores.max(), zero + (1 - _HALF_SCORE) * median),
    )
    return scale(scores), None if threshold is None else float(scale(threshold))


class TrackWriter:
    """Writes rows in the order of their frames, a little late.

    The delay lets it add the frames before a track was confirmed, and fill each gap of up to
    `fill_gaps` seconds with boxes on a straight path.
    """

    def __init__(self, file: BinaryIO, fill_gaps: float, *, with_classes: bool) -> None:
        self._file, self._fill_gaps, self._with_classes = file, fill_gaps, with_classes
        self._last: dict[int, Observation] = {}
        self._rows: dict[int, list[tuple[int, str]]] = defaultdict(list)
        self._unwritten: deque[tuple[int, float]] = deque()

    def add(self, tracked: Detections, seconds: float, trails: Trails) -> None:
        ids, frame = tracked.extra[TRACK_ID].values.tolist(), tracked.image_id
        for track, box, label in zip(ids, tracked.boxes, tracked.labels, strict=True):
            now, last = trails[track][-1]._replace(box=box), self._last.get(track)
            earlier = trails[track][:-1] if last is None else self._between(last, now)
            for seen in (*earlier, now):
                self._rows[seen.frame].append((track, self._row(track, label, seen)))
            self._last[track] = now
        self._last = {track: seen for track, seen in self._last.items() if track in trails}
        self._unwritten.append((frame, seconds))
        while len(self._unwritten) > TRAIL_LENGTH:
            if seconds - self._unwritten[0][1] <= self._fill_gaps:
                break
            self.flush(self._unwritten.popleft()[0])

    def flush(self, last_frame: float = np.inf) -> None:
        for frame in sorted(frame for frame in self._rows if frame <= last_frame):
            self._file.write("".join(row for _, row in sorted(self._rows.pop(frame))).encode())
        self._file.flush()

    def _between(self, last: Observation, now: Observation) -> list[Observation]:
        if now.seconds - last.seconds > self._fill_gaps:
            return []
        step, score = (now.box - last.box) / (now.frame - last.frame), min(last.score, now.score)
        return [
            Observation(frame, last.seconds, last.box + step * (frame - last.frame), score)
            for frame in range(last.frame + 1, now.frame)
        ]

    def _row(self, track: int, label: int, seen: Observation) -> str:
        x1, y1, x2, y2 = seen.box.tolist()
        box = f"{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"
        stated = label if self._with_classes else -1
        return f"{seen.frame + 1},{track},{box},{seen.score:.4f},{stated},-1,-1\n"
