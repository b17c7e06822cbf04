import json
from pathlib import Path

import cv2
import pytest

from ppdet_lite.cli import main
from ppdet_lite.runtime import write_image
from ppdet_lite.transforms import read_image
from tests.runtime.patches import picture, square, write_pictures


@pytest.fixture
def predict(model_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda flags: main(["predict", "--model_dir", str(model_dir), *flags.split()])


def records():
    return json.loads(Path("output/bbox.json").read_text())


def write_video(name, frames):
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"MJPG"), 12.5, (64, 64))
    for number in range(frames):
        writer.write(cv2.cvtColor(picture(square(number % 16)), cv2.COLOR_RGB2BGR))
    writer.release()


def frames_and_rate(name):
    capture = cv2.VideoCapture(name)
    return capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)


def test_a_folder_gives_pictures_lines_and_records(predict, capsys):
    write_pictures(Path("images/a"), 2)
    write_pictures(Path("images/b"), 1)
    assert predict("--image_dir images --batch_size 2 --save_results") == 0
    line = "class_id:1, confidence:0.9000, left_top:[16.00,0.00],right_bottom:[32.00,16.00]"
    assert line in capsys.readouterr().out.splitlines()
    assert records()[1] == {
        "image_id": 1,
        "category_id": 1,
        "file_name": "1.png",
        "bbox": [16, 0, 16, 16],
        "score": pytest.approx(0.9, abs=1e-5),
    }
    for name in ("a/0.png", "a/1.png", "b/0.png"):
        assert (read_image(Path("output", name)) != read_image(Path("images", name))).any()


def test_use_coco_category_gives_the_data_sets_ids(predict):
    write_image("images/42.png", picture(square(1)))
    assert predict("--image_dir images --save_results --use_coco_category --save_images False") == 0
    assert [(one["image_id"], one["category_id"]) for one in records()] == [(42, 7)]
    assert [path.name for path in Path("output").iterdir()] == ["bbox.json"]


def test_unreadable_files_are_named_and_the_rest_is_done(predict, capsys):
    paths = write_pictures(Path("images"), 4)
    paths[0].write_bytes(b"")
    paths[2].write_bytes(paths[2].read_bytes()[:60])
    assert predict("--image_dir images --batch_size 3 --save_results") == 2
    said = capsys.readouterr()
    assert "0.png" in said.out and "2.png" in said.out and "2 of 4 files" in said.err
    assert [(one["image_id"], one["file_name"]) for one in records()] == [
        (1, "1.png"),
        (3, "3.png"),
    ]
    assert sorted(path.name for path in Path("output").glob("*.png")) == ["1.png", "3.png"]


def test_a_video_gives_a_video_and_each_frames_boxes(predict):
    write_video("clip.avi", 7)
    assert predict("--video_file clip.avi --batch_size 3 --save_results") == 0
    assert frames_and_rate("output/clip.mp4") == (7, 12.5)
    found = [(one["image_id"], one["category_id"], one["bbox"][:2]) for one in records()]
    assert found == [(number, square(number)[0], square(number)[1][:2]) for number in range(7)]


def test_a_video_that_is_cut_short_is_reported_and_its_start_kept(predict, capfd):
    write_video("clip.avi", 60)
    data = Path("clip.avi").read_bytes()
    Path("clip.avi").write_bytes(data[: len(data) // 2])
    assert predict("--video_file clip.avi") == 2
    assert "of 60 frames" in capfd.readouterr().err
    assert frames_and_rate("output/clip.mp4")[0] > 10


def test_ctrl_c_ends_a_cameras_recording_and_keeps_it(predict, monkeypatch):
    write_video("camera.avi", 16)
    real = cv2.VideoCapture

    def interrupt(_, result):
        if result.detections.image_id == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(cv2, "VideoCapture", lambda number: real({2: "camera.avi"}[number]))
        patch.setattr("ppdet_lite.cli.predict._Listing.__call__", interrupt)
        assert predict("--camera_id 2 --save_results") == 0
    assert frames_and_rate("output/output.mp4")[0] == len(records()) == 5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give one of"),
        ("--image_dir images --video_file notes.mp4", "Give one of"),
        ("--image_file nowhere.png", "does not exist"),
        ("--image_dir images --output_dir images", "would replace"),
        ("--image_dir images --output_dir notes.mp4", "cannot be written"),
        ("--image_dir images --threshold 50", "from 0 to 1"),
        ("--image_dir images --batch_size 0", "at least 1"),
        ("--image_dir images --slice_size 32 32", "Add --slice_infer"),
        ("--image_dir images --slice_infer --overlap_ratio 25 25", "under 1"),
        ("--image_dir images --run_mode trt_fp16", "needs a GPU"),
        ("--video_file notes.mp4", "not a video"),
        ("--video_file notes.mp4 --output_dir .", "would replace"),
    ],
)
def test_a_mistake_gets_one_line(predict, capfd, flags, message):
    [image] = write_pictures(Path("images"), 1)
    before = image.read_bytes()
    Path("notes.mp4").write_text("not a video")
    assert predict(flags) == 2
    [complaint] = capfd.readouterr().err.splitlines()
    assert message in complaint
    assert image.read_bytes() == before


def test_a_second_run_does_not_read_the_first_ones_pictures(predict):
    write_pictures(Path(), 2)
    for _ in range(2):
        assert predict("--image_dir . --save_results") == 0
        assert [one["file_name"] for one in records()] == ["0.png", "1.png"]
