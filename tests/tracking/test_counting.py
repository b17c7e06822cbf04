"""Counts on a drawn video, whose crossings are known."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import ppdet_lite
from ppdet_lite.runtime import Predictor
from ppdet_lite.structures import Detections
from ppdet_lite.tracking.counting import Counters
from ppdet_lite.tracking.track import Observation
from tests.metrics.browser import chromium
from tests.runtime.videos import read_video, write_video

FRAMES, SIDE = 70, 16
LINGERING = [50] + [50 + (-1) ** n * (2 + n % 3) for n in range(29)]
WALKS = [  # a class, the centre's x, and the y's through which it moves at an even pace
    (0, 15, [10, 90]),
    (1, 45, [90, 10]),
    (0, 75, [10, 25, 40, *LINGERING, 60, 75, 90]),
    (1, 105, [10, 25, 40, *LINGERING, 40, 25, 10]),
    (0, 135, [10, 90, 10]),
    (0, 185, [10, 90]),  # past the line's end
]
SHAPES = "--line gate=0,50,160,50 --zone yard=0,70,200,100"
COUNTS = {
    "gate": {"in": {"red": 3}, "out": {"red": 1, "green": 1}},
    "yard": {"entered": {"red": 4, "green": 1}, "inside": {"red": 3}},
}


@pytest.fixture
def street(track, monkeypatch):
    """The video, and in the export's place a detector of coloured squares at any position."""
    images = np.zeros((FRAMES, 100, 200, 3), np.uint8)
    for label, x, ys in WALKS:
        path = np.interp(np.linspace(0, 1, FRAMES), np.linspace(0, 1, len(ys)), ys)
        for image, top in zip(images, path.round().astype(int) - SIDE // 2, strict=True):
            image[top : top + SIDE, x - SIDE // 2 : x + SIDE // 2, label] = 255
    write_video("street.mp4", FRAMES, images=list(images))
    finish = Predictor._result

    def find_squares(self, item, _):
        masks = (item.full.image[..., :2] > 127).astype(np.uint8)
        rows = np.array(
            [
                (x, y, x + w, y + h, label)
                for label in (0, 1)
                for x, y, w, h, _ in cv2.connectedComponentsWithStats(masks[..., label])[2][1:]
            ]
        )
        found = Detections(0, rows[:, :4].astype(np.float32), np.full(len(rows), 0.9), rows[:, 4])
        return finish(self, item, found)

    monkeypatch.setattr(Predictor, "_result", find_squares)


@pytest.mark.slow
@pytest.mark.usefixtures("street")
@pytest.mark.parametrize("tracker", ["bytetrack", "ocsort"])
def test_counts_are_exact_also_for_objects_that_linger_on_the_line(track, tracker, capsys):
    assert track(f"--model_dir model --video_file street.mp4 --tracker {tracker} {SHAPES}") == 0
    assert json.loads(Path("output/counts.json").read_text()) == COUNTS
    assert ["gate", "in", "red", "3"] in map(str.split, capsys.readouterr().out.splitlines())
    rows = np.loadtxt("output/tracks.txt", delimiter=",")
    assert rows[:, :2].tolist() == [[n + 1, id_] for n in range(FRAMES) for id_ in range(1, 7)]
    assert sorted(rows[:6, 7]) == [0, 0, 0, 0, 1, 1]


@pytest.mark.slow
@pytest.mark.usefixtures("street")
def test_python_gives_the_same_counts_with_ids_and_trails():
    model = ppdet_lite.load("model")
    shapes = {"lines": {"gate": [(0, 50), (160, 50)]}, "zones": {"yard": [0, 70, 200, 100]}}
    tracks = model.track("street.mp4", **shapes)
    first, *_, last = tracks
    assert tracks.counts == last.counts == COUNTS and first.counts["gate"]["in"] == {}
    assert (last.frame, last.time) == (FRAMES - 1, pytest.approx((FRAMES - 1) / 25))
    assert last[1:3].ids.tolist() == [one["track_id"] for one in last.to_dicts()][1:3]
    assert last.draw()[40, 185].any() and not last.image[40, 185].any()
    saved = model.track("street.mp4", **shapes)
    assert saved.save("saved") == saved.counts == COUNTS
    assert len(read_video("saved/street.mp4")) == FRAMES


@pytest.mark.slow
@pytest.mark.usefixtures("street")
def test_a_browser_plays_the_video_with_its_timing(track, tmp_path):
    assert track(f"--model_dir model --video_file street.mp4 {SHAPES}") == 0
    Path("page.html").write_text('<video src="output/street.mp4" muted></video>')
    play = """
        const video = document.querySelector("video"), done = arguments[0];
        video.onended = () => done([video.duration, video.videoWidth, video.videoHeight]);
        video.play().catch(error => done(String(error)));
    """
    with chromium(tmp_path / "profile") as browser:
        browser.get((tmp_path / "page.html").as_uri())
        assert browser.execute_async_script(play) == [pytest.approx(FRAMES / 25), 200, 100]


def counts_of(points, **options):
    counters = Counters([(0, 0, 100, 0)], [[(0, 0), (100, 0), (50, 90)]], **options)
    for x, y in points:
        box = np.array([x - 10, y - 10, x + 10, y + 10], float)
        counters.update({1: "a"}, {1: [Observation(0, 0, box, 1)]})
    counters.finish()
    return [sum(one.values()) for kinds in counters.counts.values() for one in kinds.values()]


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([(50, -30), (50, 0), (50, 0), (50, 30)], [1, 0, 1, 1]),
        ([(50, -30), (50, 7)], [1, 0, 1, 1]),  # it ends just past the line
        ([(50, -30), (50, 3), (50, -3), (50, 3)], [0, 0, 1, 1]),  # it ends on the line
        ([(50, 2), (50, -2), (50, -30)], [0, 0, 1, 0]),  # it starts on the line
        ([(90, -30), (90, 30), (130, 30), (130, -30), (90, -30), (90, 30)], [2, 0, 0, 0]),
    ],
)
def test_a_path_is_counted(points, expected):
    assert counts_of(points) == expected


def test_the_anchor_can_be_the_feet():
    assert counts_of([(50, -40), (50, -2)], anchor="bottom") == [1, 0, 1, 1]
