"""After a signal, a closed pipe or a full disk, output files are valid or the run fails."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.commands import records, start, visible_files
from tests.runtime.patches import write_pictures
from tests.runtime.videos import read_video, write_video

# The signal arrives while the fourth picture is drawn, and again as the files are put in place.
SIGNAL_WHILE_SAVING = """
import itertools, os
from ppdet_lite import Result
draw, fsync, calls = Result.draw, os.fsync, itertools.count(1)
sent = []
def signalling_draw(*arguments):
    if next(calls) == 4:
        sent.append(os.kill(os.getpid(), {number}))
    return draw(*arguments)
def signalling_fsync(file):
    if sent:
        os.kill(os.getpid(), {number})
    fsync(file)
Result.draw, os.fsync = signalling_draw, signalling_fsync
"""


@pytest.fixture
def run(model_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(flags, **options):
        process = start("predict", "--model_dir", model_dir, *flags.split(), **options)
        errors = process.communicate()[1]
        return process.returncode, errors

    return run


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
@pytest.mark.parametrize("source", ["--image_dir images", "--video_file clip.mp4"])
def test_a_signal_keeps_the_results_of_finished_images(run, source, number):
    write_pictures(Path("images"), 8)
    write_video("clip.mp4", 8)
    prelude = SIGNAL_WHILE_SAVING.format(number=int(number))
    assert run(f"{source} --save_results", prelude=prelude) == (128 + number, "")
    assert {one["image_id"] for one in records()} == {0, 1, 2, 3}
    if "video" in source:
        assert len(read_video("output/clip.mp4")) == 4
    else:
        assert visible_files() == ["0.png", "1.png", "2.png", "3.png", "bbox.json"]


@pytest.mark.slow
def test_under_nohup_a_closed_terminal_changes_nothing(run):
    write_pictures(Path("images"), 8)
    prelude = "signal.signal(1, signal.SIG_IGN)" + SIGNAL_WHILE_SAVING.format(number=1)
    assert run("--image_dir images --save_results", prelude=prelude) == (0, "")
    assert len(records()) == 8


@pytest.mark.slow
@pytest.mark.parametrize("opening", [os.pipe, os.openpty])
def test_a_closed_pipe_or_terminal_does_not_stop_prediction(run, opening):
    write_pictures(Path("images"), 3)
    reader, writer = opening()
    os.close(reader)
    with os.fdopen(writer) as stdout:
        assert run("--image_dir images --save_results", stdout=stdout) == (0, "")
    assert len(records()) == 3


@pytest.mark.slow
def test_a_full_disk_on_standard_output_is_an_error(run):
    write_pictures(Path("images"), 3)
    with Path("/dev/full").open("w") as stdout:
        status, errors = run("--image_dir images --save_results", stdout=stdout)
    [error] = errors.splitlines()
    assert status == 2 and "No space left" in error and len(records()) == 3


@pytest.mark.slow
@pytest.mark.parametrize("frames", [8, 120])
def test_a_video_that_does_not_fit_is_an_error_and_keeps_the_earlier_one(run, predict, frames):
    noise = np.random.default_rng(0).integers(0, 255, (frames, 96, 96, 3), np.uint8)
    write_video("clip.mp4", 2)
    assert predict("--video_file clip.mp4") == 0
    write_video("clip.mp4", frames, images=list(noise))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))"
    status, errors = run("--video_file clip.mp4 --save_results --threshold 1", prelude=limit)
    [error] = errors.splitlines()
    assert status == 2 and "clip.mp4 cannot be written: File too large" in error
    assert visible_files() == ["bbox.json", "clip.mp4"] and records() == []
    assert len(read_video("output/clip.mp4")) == 2


def test_the_longest_name_is_saved_and_a_picture_that_fails_is_skipped(predict, capsys):
    paths = write_pictures(Path("images"), 3)
    paths[0].rename(paths[0].with_stem("0" * 251))
    paths[1].rename(paths[1].with_name("1" * 251 + ".gif"))  # its picture's name would be longer
    Path("list.txt").write_text("\n".join(sorted(os.listdir("images"))))  # noqa: PTH208
    assert predict("--image_file images/" + "0" * 251 + ".png") == 0
    assert predict("--image_dir images --infer_list list.txt --save_results") == 2
    assert "1 of 3 files could not be read or saved" in capsys.readouterr().err
    assert visible_files() == ["0" * 251 + ".png", "2.png", "bbox.json"] and len(records()) == 3


@pytest.mark.slow
def test_a_recording_plays_even_after_a_kill(run):
    prelude = """
import itertools, os, threading, time, cv2, numpy
clock = itertools.count(step=0.1)
time.monotonic = lambda: next(clock)
class Camera:
    count = 0
    def __init__(self, number): pass
    def isOpened(self): return True
    def release(self): pass
    def get(self, key): return 10.0
    def read(self):
        wanted.acquire()
        self.count += 1
        if self.count == 200:
            os.kill(os.getpid(), signal.SIGKILL)
        return True, numpy.full((64, 64, 3), self.count, numpy.uint8)
wanted, convert = threading.Semaphore(), cv2.cvtColor
cv2.VideoCapture, cv2.cvtColor = Camera, lambda *given: wanted.release() or convert(*given)
"""
    assert run("--camera_id 0", prelude=prelude) == (-signal.SIGKILL, "")
    assert len(read_video("output/output.mp4")) > 100
