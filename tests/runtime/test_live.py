"""Cameras and RTSP streams."""

import signal
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import STDOUT

import pytest

import ppdet_lite
from ppdet_lite.runtime import live, video_writing
from tests.runtime.commands import records, start, visible_files
from tests.runtime.patches import picture, square
from tests.runtime.rtsp import free_port, serving
from tests.runtime.videos import plug_in_camera, read_video


def test_a_slow_reader_gets_the_newest_frame_and_no_stale_one(model_dir, monkeypatch):
    has_ended = plug_in_camera(monkeypatch, 1000, waits=False)
    results, seen = ppdet_lite.load(model_dir).stream(2), []
    with pytest.raises(KeyboardInterrupt):
        for result in results:
            seen.append(result.boxes[0].tolist())
            has_ended.wait()
    assert len(seen) <= 2 and seen[-1] == square(999 % 16)[1]


def test_a_camera_is_opened_again_after_it_was_unplugged(predict, monkeypatch):
    monkeypatch.setattr(live, "_RETRY_SECONDS", 0)
    plug_in_camera(monkeypatch, 6, unplugged_at=3)
    assert predict("--camera_id 2 --save_results") == 0
    assert [one["bbox"][:2] for one in records()] == [square(n)[1][:2] for n in (0, 1, 2, 4, 5)]


def test_a_long_recording_goes_on_in_new_files(predict, monkeypatch):
    monkeypatch.setattr(video_writing, "_RECORDING_SECONDS", 0)
    plug_in_camera(monkeypatch, 3)
    assert predict("--camera_id 2") == 0
    assert visible_files() == ["output.mp4", "output_2.mp4", "output_3.mp4"]
    assert [len(read_video(f"output/{name}")) for name in visible_files()] == [1, 1, 1]


def test_a_stream_that_is_not_there_is_an_error_without_its_password(predict, capfd):
    assert predict(f"--video_file rtsp://me:secret@127.0.0.1:{free_port()}/a?key=secret") == 2
    printed = "".join(capfd.readouterr())
    assert "cannot be read" in printed and "secret" not in printed
    assert visible_files() == []


def test_a_camera_is_not_read_into_a_list(model_dir):
    with pytest.raises(ppdet_lite.UserError, match=r"model\.stream"):
        ppdet_lite.load(model_dir).predict(2)


@pytest.mark.slow
@pytest.mark.needs("rtsp")
def test_tracking_survives_the_restart_of_an_rtsp_server(model_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port, log = free_port(), []

    def wait_for(text):
        assert any(log.append(line) or text in line for line in process.stdout), log

    flags = ["--model_dir", model_dir, "--zone", "left=0,0,32,64", "--zone", "right=32,0,64,64"]
    with ExitStack() as stack:
        with serving(tmp_path, port, picture(square(0))) as url:
            process = start("track", *flags, "--video_file", url, stderr=STDOUT)
            stack.callback(process.kill)
            wait_for("left: red #1 entered")
        wait_for("is lost")
        time.sleep(1)
        with serving(tmp_path, port, picture(square(3))):
            wait_for("right: green #2 entered")
        wait_for("is lost")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    rows = Path("output/tracks.txt").read_text().splitlines()
    assert {row.split(",")[1] for row in rows} == {"1", "2"}
    times = [frame.time for frame in read_video("output/output.mp4")]
    assert times == sorted(set(times)) and len(times) == len(rows)
    assert records("output/counts.json")["right"]["inside"] == {"green": 1}
