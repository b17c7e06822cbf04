"""`--gpus`. Real ranks run on the CPU, behind a script that makes Paddle count two GPUs."""

import os
import re
import sys

import paddle
import pytest

from ppdet_lite.cli import launcher, main
from ppdet_lite.errors import UserError
from ppdet_lite.machine import selected_gpu
from tests.engine.launching import on_loopback, run
from tests.release.test_promises import FORMAT_1


@pytest.fixture
def command(project, monkeypatch):
    """Runs a command on four imitated GPUs, and returns what it would have done."""
    done = {}
    project.config_file.write_text(project.config_file.read_text() + "\nuse_gpu: false\n")

    def work(config, *_, **__):
        done.update(gpu=selected_gpu(), use_gpu=config.get("use_gpu"))

    def run_command(name, *flags, visible=None):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        count = len(visible.split(",")) if visible else 4
        monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: count)
        return {"status": main([name, "-c", str(project.config_file), *flags]), **done}

    monkeypatch.setattr("ppdet_lite.jobs.training.train", work)
    monkeypatch.setattr("ppdet_lite.jobs.evaluation.evaluate", work)
    monkeypatch.setattr(launcher, "launch", lambda gpus, words: done.update(launched=gpus))
    return run_command


@pytest.mark.parametrize("name", ["train", "eval"])
@pytest.mark.parametrize(
    ("flags", "visible", "message"),
    [
        *[([text], None, "such as 0,1,2,3") for text in ("", "0,", "0 1", "gpu0", "0-3", "²")],
        (["1,01"], None, "has 1 twice"),
        (["0,4"], None, "has 4, but this machine has only the ids 0,1,2,3"),
        (["0,1"], "2,3", "CUDA_VISIBLE_DEVICES=2,3 leaves only the ids 2,3"),
        (["0", "-o", "use_gpu=false"], None, "Leave one out"),
    ],
)
def test_wrong_ids_are_refused_first(command, capsys, name, flags, visible, message):
    assert command(name, "--gpus", *flags, visible=visible) == {"status": 2}
    assert message in capsys.readouterr().err


@pytest.mark.needs("no_gpu")
def test_a_paddle_without_gpus_is_refused(project, capsys):
    assert main(["train", "-c", str(project.config_file), "--gpus", "0,1"]) == 2
    assert "Paddle finds none" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["train", "eval"])
@pytest.mark.parametrize(
    ("one", "visible", "index"), [("2", None, 2), ("1", "3, 1", 1), ("1", "GPU-a,GPU-b", 1)]
)
def test_one_id_picks_that_gpu_in_this_process(command, name, one, visible, index):
    done = command(name, "--gpus", one, visible=visible)
    assert done == {"status": 0, "gpu": index, "use_gpu": True}
    assert "FLAGS_selected_gpus" not in os.environ


@pytest.mark.needs("linux")
@pytest.mark.parametrize(
    ("ids", "visible", "names"),
    [("3, 1", None, ["3", "1"]), ("5,7", "4,5,7", ["5", "7"]), ("1,0", "a,b", ["b", "a"])],
)
def test_several_ids_reach_the_launcher_by_its_names(command, ids, visible, names):
    assert command("train", "--gpus", ids, visible=visible)["launched"] == names


def test_a_rank_of_paddles_own_launcher_does_not_launch_again(command, monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    monkeypatch.setenv("FLAGS_selected_gpus", "3")
    assert command("train", "--gpus", "0,1") == {"status": 0, "gpu": 3, "use_gpu": True}


def test_evaluations_that_are_not_sharded_take_one_gpu(command, capsys):
    export = ["--model_dir", str(FORMAT_1 / "onnx")]
    for flags in (export, ["--slice_infer"], ["--json_eval"]):
        assert command("eval", "--gpus", "0,1", *flags) == {"status": 2}
    assert command("eval", "--gpus", "1", *export) == {"status": 0, "gpu": 1, "use_gpu": True}


def test_the_first_failure_of_any_rank_decides_the_status(tmp_path, monkeypatch, capsys):
    def end_rank(rank, error):
        def work():
            raise error

        monkeypatch.setenv("PADDLE_TRAINER_ID", str(rank))
        return launcher.run_as_rank(work)

    monkeypatch.setenv("PADDLE_LOG_DIR", str(tmp_path))
    (tmp_path / "launcher.log").write_text("no port is free")
    assert launcher._exit_status(tmp_path, 1, []) == 1
    assert "no port is free" in capsys.readouterr().err
    assert end_rank(0, SystemExit(143)) and launcher._exit_status(tmp_path, 1, []) == 143
    assert end_rank(1, UserError("Lower it.")) and end_rank(2, OSError("the peer has gone"))
    assert launcher._exit_status(tmp_path, 1, signals=[15]) == 143
    with pytest.raises(UserError, match=r"^Lower it\.$"):
        launcher._exit_status(tmp_path, 1, [])


SCRIPT = """
import os, signal, sys, time
from ppdet_lite.cli import gpus, main
from ppdet_lite.machine import LAUNCHING_COMMAND

os.environ["CUDA_VISIBLE_DEVICES"] = "4,5"
gpus._count_gpus = lambda: 2
gpus._with_use_gpu = lambda config, _: config
if LAUNCHING_COMMAND in os.environ:
    from ppdet_lite.config import register
    from ppdet_lite.engine import Callback

    @register
    class SignalCommand(Callback):
        def __init__(self, which: str):
            self.signal = getattr(signal, which)

        def on_step_begin(self, state):
            if state.step == 2 and self.run.strategy.is_main:
                os.kill(int(os.environ[LAUNCHING_COMMAND]), self.signal)
            time.sleep(0.5 * (state.step >= 2))

sys.exit(main())
"""


def on_two_gpus(project, name, *arguments):
    (project.root / "mine.py").write_text(SCRIPT)
    words = [name, "--gpus", "4,5", *project.arguments("TrainReader.batch_size=2", *arguments)]
    finished = run(on_loopback([sys.executable, "mine.py", *words]), project.root)
    assert not finished.orphans and "LAUNCH" not in finished.output
    assert not (project.root / "log").exists()
    return finished


@pytest.mark.slow
def test_two_ranks_stop_and_report_a_mistake_as_one_process_does(project):
    stopped = on_two_gpus(project, "train", "callbacks=[SignalCommand: {which: SIGINT}]")
    assert stopped.status == 130, stopped.ending
    assert "2 ranks" in stopped.output
    [resume] = re.findall(r"with all work saved. To resume:\n(.*)", stopped.output)
    assert resume.startswith(f"{sys.executable} mine.py train --gpus 4,5 ")
    assert resume.endswith(" -r auto")
    assert "step_2" not in project.checkpoints()  # the step that the signal hit was finished

    refused = on_two_gpus(project, "train")
    assert refused.status == 2 and "Traceback" not in refused.output
    assert refused.output.count("holds the results of an earlier run") == 1
