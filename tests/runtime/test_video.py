import os
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from ppdet_lite.outputs import OutputFiles
from tests.runtime.commands import records, start, visible_files
from tests.runtime.patches import picture, square
from tests.runtime.videos import copy_from, plug_in_camera, read_video, write_video


def corners():
    return [one["bbox"][:2] for one in records() if one["score"] > 0.5]


def test_a_video_gives_each_frames_boxes_and_a_video_that_browsers_play(predict):
    write_video("clip.avi", 7, codec="mjpeg")
    assert predict("--video_file clip.avi --batch_size 3 --save_results") == 0
    found = [(one["image_id"], one["category_id"], one["bbox"][:2]) for one in records()]
    assert found == [(number, square(number)[0], square(number)[1][:2]) for number in range(7)]
    with av.open("output/clip.mp4") as container:
        [stream] = container.streams
        assert (stream.codec_context.name, stream.format.name) == ("h264", "yuv420p")
        assert (stream.frames, stream.average_rate) == (7, 25)
    data = Path("output/clip.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_a_video_that_was_cut_without_encoding_is_not_damaged(predict):
    write_video("whole.mp4", 32)
    copy_from("whole.mp4", "clip.mp4", 0.4)
    assert predict("--video_file clip.mp4 --save_results") == 0
    assert corners() == [square(number % 16)[1][:2] for number in range(10, 32)]


@pytest.mark.parametrize("name", ["clip.mkv", "clip.mp4"])
def test_a_varying_frame_rate_is_read_and_kept(predict, name):
    times = [0, 40, 80, 120, 1000, 1040, 2500, 2540]
    write_video(name, times)
    assert predict(f"--video_file {name}") == 0
    assert [round(1000 * frame.time) for frame in read_video("output/clip.mp4")] == times


def test_a_longer_sound_track_is_not_damage(predict):
    write_video("clip.mkv", 10, sound_seconds=3)
    assert predict("--video_file clip.mkv") == 0
    assert len(read_video("output/clip.mp4")) == 10


@pytest.mark.parametrize("name", ["clip.h264", "clip.ts"])
def test_two_recordings_joined_end_to_end_play_in_order(predict, name):
    write_video(name, 10)
    Path(name).write_bytes(2 * Path(name).read_bytes())
    assert predict(f"--video_file {name}") == 0
    times = [frame.time for frame in read_video("output/clip.mp4")]
    assert len(times) == 20 and times == sorted(set(times))


@pytest.mark.parametrize("name", ["clip.avi", "clip.mkv", "clip.mp4"])
def test_a_truncated_video_is_reported_and_its_start_kept(predict, capfd, name):
    write_video(name, 60, codec="mjpeg")
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: len(data) // 2])
    assert predict(f"--video_file {name} --save_results") == 2
    assert "damaged" in capfd.readouterr().err
    assert len(read_video("output/clip.mp4")) >= len(corners()) > 10


@pytest.mark.slow
def test_a_long_video_that_lacks_its_last_seconds_is_reported(predict):
    write_video("clip.mkv", range(0, 200_000, 1000), codec="mjpeg")
    data = Path("clip.mkv").read_bytes()
    Path("clip.mkv").write_bytes(data[: int(0.94 * len(data))])
    assert predict("--video_file clip.mkv --save_images False") == 2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_a_phones_video_is_turned_upright(predict, turns, mirrored):
    upright = picture((0, [32, 0, 64, 16]), width=128)
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -turns).copy()

    def tag(_, stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    write_video("clip.mp4", 2, images=[stored] * 2, prepare=tag)
    assert predict("--video_file clip.mp4 --save_results") == 0
    assert corners() == [[32, 0]] * 2
    frame = read_video("output/clip.mp4")[0]
    assert (frame.height, frame.width, frame.rotation) == (64, 128, 0)


def test_odd_sizes_colours_and_the_pixel_aspect_ratio_are_kept(predict):
    def tag(container, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        container.metadata["title"] = "TITLE"

    write_video(
        "clip.mp4", 2, images=[np.full((33, 65, 3), (20, 90, 200), np.uint8)] * 2, prepare=tag
    )
    data = Path("clip.mp4").read_bytes()
    Path("clip.mp4").write_bytes(data.replace(b"TITLE", "测试!".encode("gbk")))
    assert predict("--video_file clip.mp4 --threshold 1") == 0
    image = read_video("output/clip.mp4")[0].to_ndarray(format="rgb24")
    np.testing.assert_allclose(image, np.full((34, 66, 3), (20, 90, 200)), atol=5)
    with av.open("output/clip.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


@pytest.mark.slow
@pytest.mark.parametrize("stem", [os.fsdecode("视频".encode("gbk")), "12:30 %d?#", "v" * 251])
def test_any_legal_path_works(model_dir, tmp_path, monkeypatch, stem):
    monkeypatch.chdir(tmp_path)
    write_video(f"{stem}.mp4", 3)
    flags = ["--video_file", f"{stem}.mp4", "--output_dir", stem]
    process = start("predict", "--model_dir", model_dir, *flags, errors="replace")
    assert (process.communicate()[1], process.returncode) == ("", 0)
    assert len(read_video(f"{stem}/{stem}.mp4")) == 3


def test_a_users_video_of_the_same_name_stays_and_ours_is_replaced(predict, capsys):
    write_video("clip.avi", 3, codec="mjpeg")
    write_video("clip.mp4", 5)
    assert predict("--video_file clip.avi --output_dir .") == 2
    assert "clip.mp4" in capsys.readouterr().err and len(read_video("clip.mp4")) == 5
    assert predict("--video_file clip.avi") == predict("--video_file clip.mp4") == 0
    assert len(read_video("output/clip.mp4")) == 5


def test_ctrl_c_ends_a_recording_and_later_runs_never_replace_it(predict, monkeypatch):
    for frames in (5, 3):
        plug_in_camera(monkeypatch, frames)
        assert predict("--camera_id 2 --save_results") == 0
    write_video("output.mp4", 2)
    assert predict("--video_file output.mp4") == 2
    assert visible_files() == ["bbox.json", "bbox_2.json", "output.mp4", "output_2.mp4"]
    assert len(read_video("output/output.mp4")) == len(records()) == 5
    assert len(read_video("output/output_2.mp4")) == len(records("output/bbox_2.json")) == 3


def test_a_recording_is_not_paired_with_a_lone_mask_file(predict, monkeypatch):
    OutputFiles().write(Path("output/mask.json"), b"[]")
    plug_in_camera(monkeypatch, 2)
    assert predict("--camera_id 2 --save_results") == 0
    assert visible_files() == ["bbox_2.json", "mask.json", "output_2.mp4"]


def test_without_pyav_the_extra_is_named(predict, monkeypatch, capsys):
    write_video("clip.mp4", 2)
    monkeypatch.setitem(sys.modules, "av", None)
    assert predict("--video_file clip.mp4") == 2
    assert "'video'" in capsys.readouterr().err
