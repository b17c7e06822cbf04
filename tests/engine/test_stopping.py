"""Whatever ends training, the work is saved."""

import multiprocessing
import os
import pty
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from ppdet_lite.config import register
from ppdet_lite.errors import CheckpointError
from tests.engine.launching import on_two_ranks, run
from tests.engine.project import ROOT, At, same_weights


@pytest.fixture
def handle():
    """Sets a signal's handler for the length of the test."""
    earlier = {}
    yield lambda number, handler: earlier.setdefault(number, signal.signal(number, handler))
    for number, handler in earlier.items():
        signal.signal(number, handler)


def send(number, step, hook="on_step_end"):
    return At(step, lambda *_: os.kill(os.getpid(), number), hook)


@pytest.mark.slow
def test_closing_the_terminal_saves_and_ends(project):
    ours, theirs = pty.openpty()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    command = ["setsid", "--ctty", *project.command("train", "epoch=5000", "worker_num=1")]
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([*command, "snapshot_epoch=5000"], env=environment, **streams) as process:
        os.close(theirs)
        shown = b""
        while b"Epoch 2/" not in shown:
            shown += os.read(ours, 4096)
        os.close(ours)
    [checkpoint] = project.checkpoints()
    assert checkpoint.startswith("step_") and process.returncode == 128 + signal.SIGHUP


@pytest.mark.slow
def test_each_signal_that_ends_a_job_saves_though_the_workers_get_it_too(project):
    script = """if True:
        import os, pathlib, signal
        from tests.engine.project import At, Project
        project = Project(pathlib.Path.cwd())
        for step, name in enumerate(["SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"], 1):
            number = getattr(signal, name)
            signal.signal(number, signal.SIG_DFL)
            to_group = At(2 * step - 1, lambda *_: os.killpg(0, number), "on_step_begin")
            try:
                project.train("worker_num=1", callbacks=[to_group], resume="auto")
            except SystemExit as stop:
                assert stop.code == 128 + number and f"step_{2 * step}" in project.checkpoints()
            else:
                raise AssertionError(name)
    """
    finished = run([sys.executable, "-c", script], project.root, start_new_session=True)
    assert (finished.status, finished.orphans) == (0, []), finished.ending
    project.train(resume="auto")
    project.train(run="uninterrupted")
    assert same_weights(project.weights(), project.weights(run="uninterrupted"))


def test_a_run_continues_under_nohup_and_past_a_signal_that_the_program_uses(project, handle):
    heard = []
    handle(signal.SIGHUP, signal.SIG_IGN)
    handle(signal.SIGUSR1, lambda number, _: heard.append(number))
    state = project.train(callbacks=[send(signal.SIGHUP, 2), send(signal.SIGUSR1, 3)])
    assert (state.outcome, heard) == ("finished", [signal.SIGUSR1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "step", "hook", "saved"),
    [
        ("SIGTERM", 2, "on_step_end", "step_2"),
        ("SIGINT", 2, "on_step_end", "step_2"),
        ("SIGHUP", 2, "on_step_end", "step_2"),
        ("SIGTERM", 4, "on_train_end", "model_final"),
    ],
)
def test_the_programs_handler_is_called_after_the_save(project, handle, name, step, hook, saved):
    seen, number = [], getattr(signal, name)

    def handler(number, frame):
        seen.append((number, project.checkpoints()))

    handle(number, handler)
    with pytest.raises(SystemExit) as stop:
        project.train("epoch=1", callbacks=[send(number, step, hook)])
    assert seen == [(number, [saved])] and stop.value.code == 128 + number
    assert signal.getsignal(number) is handler


@register
class StallWhileFlagged:
    """Reads like a hung disk from when the file `stall` exists, and signals the trainer."""

    def __call__(self, sample, context):
        if Path("stall").exists():
            trainer = int(Path("stall").rename("stalled").read_text())
            threading.Timer(2, os.kill, [trainer, signal.SIGTERM]).start()
            time.sleep(40)
            Path("outlasted").touch()
        return sample


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_signal_saves_though_loading_hangs(project, workers):
    options = ["TrainReader.sample_transforms=[Decode: {}, StallWhileFlagged: {}]"]
    (project.root / "pid").write_text(str(os.getpid()))
    stall = At(1, lambda *_: (project.root / "pid").rename("stall"))
    with pytest.raises(SystemExit) as stop:
        project.train(*options, f"worker_num={workers}", callbacks=[stall])
    assert stop.value.code == 143 and not (project.root / "outlasted").exists()
    assert not multiprocessing.active_children()
    project.train(*options, resume="auto")
    project.train(*options, run="uninterrupted")
    assert "Resuming from" in project.log()
    assert same_weights(project.weights(), project.weights(run="uninterrupted"))


@pytest.mark.slow
def test_ranks_wait_for_one_that_is_slower_than_gloos_timeout(project):
    options = ("TrainReader.batch_size=2", "callbacks=[Hang: {step: 1, rank: 1, seconds: 35}]")
    finished = on_two_ranks(project.command("train", "epoch=1", *options), project.root)
    assert finished.status == 0, finished.ending
    assert project.checkpoints() == ["model_final"]


@pytest.mark.slow
def test_ranks_save_and_end_with_their_launcher(project):
    options = ("epoch=500", "snapshot_epoch=500", "callbacks=[HangUpLauncher: {step: 2}]")
    finished = on_two_ranks(project.command("train", *options), project.root)
    assert not finished.orphans, finished.ending
    [checkpoint] = project.checkpoints()
    assert checkpoint.startswith("step_")


@pytest.mark.slow
def test_a_folder_in_use_names_the_process(project):
    def second_run(run, state):
        with pytest.raises(CheckpointError, match=f"process {os.getpid()} on "):
            project.train(overwrite=True)

    assert project.train("epoch=1", callbacks=[At(1, second_run)]).outcome == "finished"
