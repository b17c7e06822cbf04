"""`doctor --gpu` with the CPU in the card's place. Faults are planted through sitecustomize."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import ppdet_lite.engine  # noqa: F401  Loads Paddle.
from ppdet_lite.cli import doctor, main
from ppdet_lite.config import bundled_configs
from ppdet_lite.doctor import checks, comparison
from ppdet_lite.doctor.checks import Outcome, all_checks, family_configs, select_checks
from ppdet_lite.doctor.runner import Row, run_check
from ppdet_lite.process import is_alive
from tests.engine.project import ROOT

PLANT = """
import os, signal, subprocess, sys, time

def leave_a_child():
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open({pids!r}, "a") as file:
        print(os.getpid(), child.pid, file=file)

def hang():
    def wait_for_ever():
        time.sleep(600)

    from ppdet_lite import paddle_api
    paddle_api.load_paddle = wait_for_ever
    leave_a_child()

def crash():
    leave_a_child()
    time.sleep(1.5)
    os.kill(os.getpid(), signal.SIGKILL)

def wrong_gradient():
    from ppdet_lite.paddle_api import load_paddle
    functional = load_paddle().nn.functional
    convolve = functional.conv2d

    def wrong(x, weight, *arguments, **options):
        return convolve(x, weight * 1.5 - weight.detach() * 0.5, *arguments, **options)

    functional.conv2d = wrong

for name, fault in {faults!r}.items():
    if "ppdet_lite.doctor" in sys.orig_argv and name in sys.orig_argv:
        globals()[fault]()
"""


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Plant a fault in each named check. Returns the file that lists their processes."""

    def plant(faults):
        (folder := tmp_path / "plant").mkdir()
        pids = folder / "pids"
        (folder / "sitecustomize.py").write_text(PLANT.format(pids=str(pids), faults=faults))
        monkeypatch.setenv("PYTHONPATH", f"{folder}:{ROOT}")
        return pids

    return plant


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def survivors(pids):
    listed = {int(pid) for pid in pids.read_text().split()}
    assert listed
    running = [process for process in psutil.process_iter() if process.pid in listed]
    return list(filter(is_alive, psutil.wait_procs(running, timeout=1)[1]))


def reported(name="doctor.json"):
    return {row["name"]: row for row in json.loads(Path(name).read_text())["checks"]}


def test_every_bundled_family_is_checked():
    folders = {file.parent.name for file in bundled_configs().values()} - {"demo"}
    names = {check.name for check in all_checks()}
    assert {f"{kind}/{folder}" for kind in ("compare", "amp") for folder in folders} <= names
    assert {*family_configs().values()} >= checks.SMALL_CONFIGS


def test_checks_are_chosen_by_any_part_of_their_name():
    chosen = [check.name for check in select_checks(["detr", "export/onnx"])]
    assert chosen == ["wheel", "compare/detr", "amp/detr", "export/onnx"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--gpu --checks resum", "Did you mean 'resume'"),
        ("--device cpu", "Add --gpu"),
        ("--gpu --time_limit nan", "--time_limit"),
        ("--gpu --report /dev/null/report.json", "another --report"),
    ],
)
def test_a_mistake_is_refused_before_any_check(capsys, line, message):
    assert main(["doctor", *line.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


@pytest.mark.parametrize(
    ("actual", "error"),
    [
        ({"a": 1.0, "b": 2.0, "zero": 1e-9}, 0),
        ({"a": 1.0, "b": 3.0, "zero": 0.0}, 0.5),
        ({"a": 1.0, "zero": 0.0}, 1),
        ({"a": 1.0, "b": np.nan, "zero": 0.0}, np.inf),
    ],
)
def test_a_wrong_missing_or_nan_tensor_is_the_worst_error(actual, error):
    expected = {"a": np.ones(1), "b": np.full(1, 2.0), "zero": np.zeros(1)}
    assert comparison._worst_error(expected, actual) == pytest.approx(error, abs=1e-6)


def test_the_report_is_one_new_file_without_secrets(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefgh")
    output = f"hf_abcdefgh https://me:hunter22@example.com/x {Path.home()}/photos"
    row = Row("wheel", Outcome("failed", output), 1.0, output)
    monkeypatch.setattr(doctor, "run_check", lambda *_: row)
    Path("doctor.json").write_text("mine")
    assert main(["doctor", "--gpu", "--checks", "wheel"]) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["doctor.json", "doctor_2.json"]
    assert Path("doctor.json").read_text() == "mine"
    row = reported("doctor_2.json")["wheel"]
    assert row["output"] == [row["detail"]] == ["*** https://***@example.com/x .../photos"]


@pytest.mark.slow
@pytest.mark.needs("no_gpu")
def test_without_a_gpu_it_says_so_and_what_to_do(capsys):
    assert main(["doctor", "--gpu"]) == 2
    error = capsys.readouterr().err
    assert "finds no GPU" in error and "--device cpu" in error
    assert list(reported()) == ["wheel"]


@pytest.mark.slow
@pytest.mark.needs("linux", "kernels")
def test_a_wrong_result_a_crash_and_a_hang_each_fail_alone(plant, monkeypatch, capsys):
    faults = {"compare/picodet": "wrong_gradient", "amp/picodet": "crash", "blank": "hang"}
    pids = plant(faults)

    def impatient_with_the_hang(check, device, time_limit):
        return run_check(check, device, 3 if check.name == "blank" else time_limit)

    monkeypatch.setattr(doctor, "run_check", impatient_with_the_hang)
    assert main(["doctor", "--gpu", "--device", "cpu", "--checks", *faults, "resume"]) == 1
    rows, table = reported(), capsys.readouterr().out
    assert {name: row["status"] for name, row in rows.items()} == {
        **dict.fromkeys(faults, "failed"),
        **dict.fromkeys(["wheel", "resume"], "ok"),
    }
    assert "unlike the CPU's in gradients;" in rows["compare/picodet"]["detail"]
    assert "crashed: Killed" in rows["amp/picodet"]["detail"]
    assert "did not end within 3 s" in rows["blank"]["detail"]
    assert table.count("FAILED") == 3 and "says nothing about a GPU" in table
    assert not survivors(pids)


@pytest.mark.slow
@pytest.mark.needs("linux")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_process_and_no_file(plant, tmp_path, monkeypatch, ending):
    pids = plant({"wheel": "hang"})
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with subprocess.Popen(
        [sys.executable, "-m", "ppdet_lite", "doctor", "--gpu"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (pids.exists() and pids.read_text()):
            time.sleep(0.1)
        process.send_signal(ending)
    assert process.returncode == 128 + ending
    assert not survivors(pids) and not list(temporary.iterdir())
