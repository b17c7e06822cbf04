"""Inside a user's program, the library leaves the process as it found it."""

import logging
import multiprocessing
import os
import random
import shutil
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import paddle
import pytest
from threadpoolctl import threadpool_info

import ppdet_lite
from tests.engine.launching import run
from tests.engine.project import ROOT, At, same_weights
from tests.needs import require

IMAGE = np.zeros((32, 32, 3), np.uint8)


def run_script(script, project):
    finished = run([sys.executable, "-c", f"if True:{script}"], project.root)
    assert (finished.status, finished.orphans) == (0, []), finished.ending


@pytest.mark.slow
@pytest.mark.parametrize(
    "first_use",
    [
        "import ppdet_lite.engine",
        "import ppdet_lite.modeling",
        "ppdet_lite.load(EXPORT).predict(numpy.zeros((32, 32, 3), 'uint8'))",
    ],
    ids=["engine", "modeling", "export"],
)
def test_the_first_use_keeps_handlers_variables_and_generators(project, first_use):
    if "EXPORT" in first_use:
        require("paddle3")
    script = f"""
        import logging, os, random, signal, cv2, numpy, ppdet_lite
        EXPORT, heard = {str(ROOT / "tests/release/format_1/paddle")!r}, []
        signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
        for name in ("OMP_NUM_THREADS", "OPENCV_IPP", "CUSTOM_DEVICE_ROOT"):
            os.environ.pop(name, None)
        os.environ["MKL_DEBUG_CPU_TYPE"] = "5"
        state = lambda: (dict(os.environ), random.getstate(), list(logging.root.handlers))
        before = state()
        {first_use}
        signal.raise_signal(signal.SIGTERM)
        assert heard and state() == before
    """
    run_script(script, project)


@pytest.mark.slow
def test_any_thread_may_come_first(project):
    script = """
        import gc, pathlib, signal, threading, numpy, ppdet_lite
        heard, models = [], []
        signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
        def first():
            import ppdet_lite.engine, tests.engine.toy
            models.append(ppdet_lite.load("toy.yml"))
            models[0].train(epoch=1)
        thread = threading.Thread(target=first)
        thread.start(); thread.join(); gc.collect()
        exported = ppdet_lite.load(models[0].export())
        assert len(exported.predict(numpy.zeros((32, 32, 3), "uint8"), threshold=0).boxes) == 1
        signal.raise_signal(signal.SIGTERM)
        assert heard
    """
    run_script(script, project)


def process_state():
    log = logging.getLogger("ppdet_lite")
    return {
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "logging": (log.level, list(log.handlers), log.propagate, list(logging.root.handlers)),
        "warnings": list(warnings.filters),
        "threads": set(threading.enumerate()),
        "children": multiprocessing.active_children(),
        "pools": {one["filepath"]: one["num_threads"] for one in threadpool_info()},
        "opencv": cv2.getNumThreads(),
    }


def use_trainer(project, options):
    trainer = project.trainer(*(f"{key}={value}" for key, value in options.items()))
    trainer.train(validate=True, overwrite=True)
    trainer.evaluate()
    trainer.predictor()(IMAGE)
    trainer.export()


def use_model(project, options):
    model = ppdet_lite.load(project.config_file, **options)
    model.train(overwrite=True)
    model.evaluate(eval_loss=True)
    model.predict(IMAGE)
    model.export(project.root / str(options["compute_threads"]))


@pytest.mark.slow
@pytest.mark.parametrize("use", [use_trainer, use_model])
def test_calls_leave_the_process_as_they_found_it(project, use):
    def seed():
        random.seed(7), np.random.seed(7), paddle.seed(7)

    def draw():
        return random.random(), np.random.random(), paddle.rand([1]).item()

    use(project, {"epoch": 1, "compute_threads": 1})  # libraries set things up as they are imported
    shutil.rmtree(project.root / "output_inference", ignore_errors=True)
    seed()
    expected, before = draw(), process_state()
    seed()
    use(project, {"epoch": 1, "compute_threads": 2, "worker_num": 1, "eval_loss": True})
    assert draw() == expected
    assert process_state() == before


@pytest.mark.parametrize("name", ["", "ppdet_lite"])
def test_the_programs_log_level_holds_and_the_text_log_is_complete(
    project, caplog, monkeypatch, name
):
    monkeypatch.setattr("ppdet_lite.modeling.ops.bfloat16.is_available", lambda: False)  # warns
    with caplog.at_level(logging.WARNING, name):
        caplog.handler.setLevel(logging.NOTSET)
        ppdet_lite.load(project.config_file).train(epoch=1, amp=True, use_gpu=False)
    assert {record.levelname for record in caplog.records} == {"WARNING"}
    assert "Epoch: [0]" in project.log()


def test_two_runs_in_threads_keep_their_logs_and_their_results_apart(project):
    project.train(run="alone")
    both = threading.Barrier(2, timeout=120)

    def train(name):
        project.train(run=name, callbacks=[At(step, lambda *_: both.wait()) for step in (1, 11)])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(train, ["one", "two"]))
    for name, other in ("one", "two"), ("two", "one"):
        assert project.log(name).count("Epoch: [") == 6 and f"/{other}/" not in project.log(name)
        assert same_weights(project.weights(run=name), project.weights(run="alone"))


@pytest.mark.slow
def test_a_dashboard_needs_no_home_folder(project):
    command = project.command("train", "epoch=1", "use_vdl=true")
    finished = run(["env", f"HOME={project.config_file}/unwritable", *command], project.root)
    assert finished.status == 0, finished.ending
    assert (project.folder() / "vdlrecords.0.log").stat().st_size
