import json
import sys
from pathlib import Path

import numpy as np
import pytest

import ppdet_lite
from ppdet_lite.config import Config, load_config
from ppdet_lite.core import workspace
from ppdet_lite.jobs.tracking import TrackOptions
from ppdet_lite.jobs.tracking import track as track_job
from ppdet_lite.tracking.configs import detector_config, tracker_blueprint
from ppdet_lite.tracking.scoring import read_truth, score
from ppdet_lite.tracking.sequences import find_sequences
from ppdet_lite.transforms.image_writing import write_image
from tests.engine.project import Project
from tests.needs import SHARED
from tests.release.test_small_installation import write_mask_export
from tests.runtime.commands import start
from tests.runtime.patches import picture, square
from tests.runtime.videos import write_video

MOT = SHARED / "data" / "mot-tracks"
BYTETRACK = """
_BASE_: [{base}]
metric: MOT
architecture: ByteTrack
ByteTrack: {{detector: Toy, reid: None, tracker: OCSORTTracker}}
weights: output/nothing/model_final
det_weights: {weights}
reid_weights: None
OCSORTTracker: {{det_thresh: 0, max_age: 7, use_angle_cost: False}}
EvalMOTDataset: !MOTImageFolder {{dataset_dir: ., data_root: sequences, keep_ori_im: True}}
EvalMOTReader: {{sample_transforms: [Decode: {{}}], batch_size: 1}}
"""


def write_rows(path, frames, track_id=-1, ending="0.9,-1,-1,-1"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{n},{track_id},{2 * n},10,40,80,{ending}\n" for n in frames))


def tracks(name="output/tracks.txt"):
    return np.loadtxt(name, delimiter=",", ndmin=2)


@pytest.mark.parametrize("fill", [0, 1])
def test_detections_are_tracked_without_a_model_and_gaps_are_filled(track, fill):
    frames = [*range(5, 100), *range(110, 200)]
    write_rows("det.txt", reversed(frames))
    assert track(f"--detections det.txt --frame_rate 25 --output_dir o --fill_gaps {fill}") == 0
    rows = tracks("o/tracks.txt")
    assert rows[:, 0].tolist() == (list(range(5, 200)) if fill else frames)
    np.testing.assert_allclose(
        rows[:, 1:], [[1, 2 * n, 10, 40, 80, 0.9, -1, -1, -1] for n in rows[:, 0]], atol=1
    )


def test_detections_may_be_none_or_far_apart_or_have_classes(track):
    Path("det.txt").write_text("")
    assert track("--detections det.txt") == 0 and not Path("output/tracks.txt").read_text()
    write_rows("det.txt", [1, 2, 90_000_000], ending="0.9,3,-1,-1")
    assert track("--detections det.txt --zone 0,0,99,99") == 0
    assert json.loads(Path("output/counts.json").read_text())["zone 1"]["entered"] == {"3": 1}


@pytest.mark.parametrize("scores", [(5, 40, 60, 130), (-0.5, 0.7, 1.1, 3.2), (-9, -3, -2, -1)])
def test_scores_on_any_scale_are_read_and_the_threshold_is_on_that_scale(track, scores):
    rows = [f"{n},-1,{99 * x},0,40,80,{one}\n" for n in (1, 2) for x, one in enumerate(scores)]
    Path("det.txt").write_text("".join(rows))
    for flags, lefts in (("", {99, 198, 297}), (f"--threshold={scores[2]}", {198, 297})):
        assert track(f"--detections det.txt {flags}") == 0
        assert set(tracks()[:, 2]) == lefts and 0 < tracks()[:, 6].min() <= tracks()[:, 6].max() < 1


@pytest.mark.needs("trackeval")
@pytest.mark.parametrize("ending", ["1,-1,-1,-1", "1,1,0.8", "1"])
def test_ground_truth_gives_scores(track, capsys, ending):
    write_rows("det.txt", range(1, 11))
    write_rows("gt.txt", range(1, 21), 7, ending)
    assert track("--detections det.txt --ground_truth gt.txt") == 0
    assert capsys.readouterr().out.split()[-4:] == ["50.0", "66.7", "50.0", "0"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give one of"),
        ("--video_file a.mp4", "Name a model"),
        ("--detections words.txt", "words.txt:1: 'frame,id' is not a row"),
        ("--detections det.txt --threshold auto", "needs a model"),
        ("--detections det.txt --frame_rate 0", "--frame_rate is 0"),
        ("--detections det.txt --threshold 50", "from 0 to 1"),
        ("--detections det.txt --classes red", "--classes has no effect"),
        ("--detections det.txt --line 1,2,1,2", "two different points"),
        ("--detections det.txt --line 1,2,3", "x and y of two or more"),
        ("--detections det.txt --zone 0,0,5,5,9,9", "has no area"),
        ("--detections det.txt --line a=0,0,5,5 --line a=0,0,9,9", "the same name"),
        ("--detections det.txt -o JDETracker.track_bufer=9", "track_buffer"),
        ("--detections det.txt -o OCSORTTracker.max_age=9", "Choose the tracker 'ocsort'"),
        ("--detections tracks.txt --output_dir .", "would replace"),
        ("--model_dir model --video_file a.mp4 --frame_rate 9", "no effect on a video"),
        ("--sequences model", "holds no sequence"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(track, capsys, flags, message):
    for name in ("det.txt", "tracks.txt"):
        write_rows(name, [1, 2])
    Path("words.txt").write_text("frame,id\n")
    assert track(flags) == 2
    assert message in capsys.readouterr().err and not Path("output").exists()


def test_frames_in_a_folder_are_read_in_the_order_of_their_numbers(track):
    for number in range(8, 12):
        write_image(Path(f"frames/{number}.png"), picture(square(0)))
    results = list(ppdet_lite.load("model").track("frames", frame_rate=10))
    assert [one.source.stem for one in results] == ["8", "9", "10", "11"]
    assert [one.time for one in results] == pytest.approx([0, 0.1, 0.2, 0.3])


def test_a_track_keeps_its_mask(tmp_path):
    write_mask_export(tmp_path / "masks")
    model, frames = ppdet_lite.load(tmp_path / "masks"), [picture()] * 3
    *_, last = model.track(iter(frames), JDETracker={"min_hits": 1})
    assert last.ids.tolist() == [1] and (last.masks == model(frames[0]).masks).all()
    assert last.draw().any()


def test_paddledetections_tracker_config_chooses_and_sets_the_tracker(track):
    write_rows("det.txt", range(1, 5), ending="0.45")
    Path("t.yml").write_text("type: OCSORTTracker\nOCSORTTracker: {det_thresh: 0.4}\nOther: {}\n")
    assert track("--detections det.txt --tracker_config t.yml") == 0 and len(tracks()) == 4


@pytest.mark.slow
def test_an_onnx_export_is_tracked_without_paddle(track):
    write_video("clip.mp4", 4, images=[picture(square(5))] * 4)
    flags = ["--model_dir", "model", "--video_file", "clip.mp4"]
    process = start("track", *flags, prelude="sys.modules['paddle'] = None")
    assert (process.communicate()[1], process.returncode) == ("", 0)
    assert tracks()[:, :6].tolist() == [[n, 1, 16, 16, 16, 16] for n in (1, 2, 3, 4)]


@pytest.mark.slow
def test_a_bytetrack_config_tracks_its_sequences_with_its_detectors_weights(track, tmp_path):
    project = Project(tmp_path)
    project.train("epoch=1")
    text = BYTETRACK.format(base=project.config_file, weights=project.folder() / "model_final")
    Path("mot.yml").write_text(text)
    frames = Path("sequences/one/img1")
    frames.mkdir(parents=True)
    for number in (1, 2, 3):
        (frames / f"{number}.png").write_bytes((project.data / "val_0.png").read_bytes())
    assert track("-c mot.yml") == 0
    assert set(tracks("output/one/tracks.txt")[:, 0]) == {1, 2, 3}
    assert all(one.ids.size for one in ppdet_lite.load("mot.yml").track(frames))
    config = workspace.load_config("mot.yml")
    assert type(workspace.create(config.architecture)).__name__ == "Toy"
    assert tracker_blueprint(load_config("mot.yml"), None)().max_age == 7
    with pytest.raises(ppdet_lite.UserError, match="by appearance"):
        detector_config(load_config("mot.yml", ["ByteTrack.reid=PPLCNetEmbedding"]))


def test_without_trackeval_the_way_to_install_it_is_named(track, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "trackeval", None)
    assert track("--detections det.txt --ground_truth gt.txt") == 2
    assert "pip install --no-deps trackeval" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.needs("shared", "trackeval")
def test_the_default_tracker_is_at_least_as_good_as_the_references_on_mot15(tmp_path):
    sequences = find_sequences(MOT, None, with_model=False)
    combined = track_job(None, sequences, tmp_path, TrackOptions(Config())).scores["Combined"]
    assert combined["IDF1"] >= 0.472 and combined["HOTA"] >= 0.358

    expected = json.loads((MOT / "reference/expected.json").read_text())["sort"]
    files = {
        one.name: (read_truth(one.truth), MOT / f"reference/sort/{one.name}.txt")
        for one in sequences[:2]
    }
    for name, scores in list(score(files).items())[:2]:
        assert scores == pytest.approx({key: expected[name][key] for key in scores})


@pytest.mark.parametrize("shape", ["--line 0,0.5,1,0.5", "--zone 100,0,200,50"])
def test_a_line_or_zone_outside_the_picture_is_refused(track, shape, capsys):
    write_image("frames/1.png", picture(square(0)))
    assert track(f"--model_dir model --image_dir frames {shape}") == 2
    assert "misses the picture, which is 64x64" in capsys.readouterr().err


@pytest.mark.needs("trackeval")
def test_too_many_boxes_in_a_frame_or_too_many_ids_are_refused(track, capsys):
    write_rows("crowded.txt", [1] * 3001)
    assert track("--detections crowded.txt") == 2
    assert "3001 boxes in one frame" in capsys.readouterr().err
    write_rows("det.txt", [1])
    Path("gt.txt").write_text("".join(f"{n},{n},0,0,9,9\n" for n in range(1, 10_002)))
    assert track("--detections det.txt --ground_truth gt.txt") == 2
    assert "at most 10000 can be scored" in capsys.readouterr().err
