import tracemalloc

import numpy as np
import pytest

from ppdet_lite.structures import Detections
from ppdet_lite.structures.columns import Column
from ppdet_lite.tracking.bytetrack import JDETracker
from ppdet_lite.tracking.counting import Counters
from ppdet_lite.tracking.mot_text import TrackWriter
from ppdet_lite.tracking.ocsort import OCSORTTracker

pytestmark = pytest.mark.parametrize("kind", [JDETracker, OCSORTTracker])


def frame_of(number, objects):
    """An object is x, y, and optionally a score and a label. Its column `row` is its position."""
    rows = np.array([(*one, *(0.9, 0)[len(one) - 2 :]) for one in objects]).reshape(-1, 4)
    boxes, extra = np.hstack([rows[:, :2], rows[:, :2] + 20]), Column(np.arange(len(rows)))
    return Detections(number, boxes, rows[:, 2], rows[:, 3].astype(int), {"row": extra})


def run(tracker, frames, rate=25):
    return [tracker.update(frame_of(n, one), n / rate) for n, one in enumerate(frames)]


def ids(results):
    return [one.extra["track_id"].values.tolist() for one in results]


def test_objects_that_pass_each_other_keep_their_ids_and_columns(kind):
    frames = [[(-9, -9, 0.05), (3 * n, 0), (120 - 3 * n, 4)] for n in range(40)]
    results = run(kind(), frames)
    assert ids(results) == [[1, 2]] * 40
    assert all(one.extra["row"].values.tolist() == [1, 2] for one in results)


@pytest.mark.parametrize(("hidden", "rate", "last"), [(20, 25, 1), (30, 25, 2), (30, 60, 1)])
def test_a_track_outlasts_a_second_without_detections(kind, hidden, rate, last):
    frames = [[] if 10 <= n < 10 + hidden else [(2 * n, 0)] for n in range(50)]
    assert ids(run(kind(), frames, rate))[-1] == [last]


def test_a_frame_every_few_seconds_is_still_tracked(kind):
    assert ids(run(kind(), [[(n, 0)] for n in range(6)], rate=0.2)) == [[1]] * 6


def test_an_object_that_moves_by_its_own_width_is_followed(kind):
    assert ids(run(kind(), [[(25 * n, 0)] for n in range(10)])) == [[1]] * 10


def test_a_weak_detection_continues_a_track_and_starts_none(kind):
    frames = [[(n, 0, 0.9 if n < 3 else 0.2), (100, 100, 0.2)] for n in range(8)]
    assert ids(run(kind(), frames)) == [[1]] * 8
    assert ids(run(kind(use_byte=False), frames)) == [[1]] * 3 + [[]] * 5


def test_a_brief_false_detection_gets_no_id(kind):
    frames = [[], [(0, 0)], [(0, 0)], [], *[[(99, 99)]] * 3]
    assert ids(run(kind(), frames)) == [[]] * 6 + [[1]]


def test_an_object_whose_class_wavers_is_one_track_of_one_class(kind):
    frames = [[(0, 0, 0.9, 0), (0, 0, 0.8, 1)]] * 4 + [[(0, 0, 0.9, 1)]] + [[(0, 0, 0.9, 0)]]
    results = run(kind(), frames)
    assert ids(results) == [[1]] * 6 and [one.labels[0] for one in results] == [0] * 6


def test_a_neighbour_of_another_class_does_not_take_over_a_track(kind):
    assert ids(run(kind(), [[(0, 0, 0.9, 0)]] * 3 + [[(6, 0, 0.9, 1)]] * 3))[-1] == [2]


def test_boxes_that_are_not_numbers_or_too_small_are_ignored(kind):
    assert ids(run(kind(), [[(np.nan, 0), (np.inf, 0), (0, 0)]])) == [[1]]
    assert ids(run(kind(min_box_area=400), [[(0, 0)]])) == [[]]
    assert ids(run(kind(vertical_ratio=0.5), [[(0, 0)]])) == [[]]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_tracks(kind, tmp_path):
    tracker, sizes = kind(), []
    counters = Counters([(0, 25, 9999, 25)], [(0, 0, 9999, 99)])
    with (tmp_path / "tracks.txt").open("wb") as file:
        writer = TrackWriter(file, 1, with_classes=False)
        tracemalloc.start()
        for n in range(1000):
            tracked = tracker.update(frame_of(n, [(n // 5 % 50 * 100, n % 5 * 8)]), n / 25)
            counters.update(dict.fromkeys(ids([tracked])[0], "a"), tracker.trails)
            writer.add(tracked, n / 25, tracker.trails)
            if n in (499, 999):
                own = tracemalloc.Filter(True, "*/ppdet_lite/tracking/*")
                sizes.append(len(tracemalloc.take_snapshot().filter_traces([own]).traces))
        tracemalloc.stop()
    assert counters.counts["line 1"]["in"] == {"a": 200}
    assert sizes[1] - sizes[0] < 100  # blocks of memory, against 100 more tracks
