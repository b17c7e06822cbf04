import contextlib
import logging
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import cv2
import filelock
import numpy as np
import psutil
import pytest
import threadpoolctl

from ppdet_lite.errors import ConfigError, DataError, UserError
from ppdet_lite.loader import EvalReader
from ppdet_lite.transforms.base import PipelineError
from tests.loader.scenes import ids, rows, train_reader

pytestmark = [
    pytest.mark.timeout(120),
    pytest.mark.needs("linux"),
]


def workers_of(loader):
    return [psutil.Process(worker.process.pid) for worker in loader._workers]


def on_image(image_id, action):
    def transform(sample, context):
        if sample.image_id == image_id:
            action()
        return sample

    return transform


def has_ended(process):
    for _ in range(1000):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.02)
                continue
        return True
    return False


@pytest.mark.parametrize(("method", "workers"), [("fork", 1), ("fork", 3), ("spawn", 1)])
def test_results_do_not_depend_on_the_workers(dataset, monkeypatch, method, workers):
    monkeypatch.setattr("ppdet_lite.loader.pool.START_METHOD", method)
    reader = train_reader(cache_mb=0.1)
    with reader(dataset, workers) as loader:
        for epoch in range(3):
            assert rows(loader.epoch(epoch)) == rows(reader(dataset, 0).epoch(epoch))


def test_workers_survive_interrupted_epochs_and_exit_on_close(dataset):
    expected = train_reader()(dataset, 0)
    shared_memory = set(Path("/dev/shm").iterdir())
    descriptors = psutil.Process().num_fds()
    with train_reader()(dataset, 2) as loader:
        next(loader.epoch(0))
        workers = workers_of(loader)
        for epoch, start in [(0, 0), (4, 3), (5, 0), (1, 5)]:
            assert rows(loader.epoch(epoch, start)) == rows(expected.epoch(epoch, start))
        assert workers_of(loader) == workers
        assert set(Path("/dev/shm").iterdir()) <= shared_memory
    assert not any(worker.is_running() for worker in workers)
    assert psutil.Process().num_fds() <= descriptors
    assert rows(loader) == rows(expected)
    [again, _] = workers_of(loader)
    del loader
    assert not again.is_running()


def test_prefetch_is_bounded_and_runs_into_the_next_epoch(dataset):
    with train_reader()(dataset, 1) as loader:
        rows(loader.epoch(0))
        assert [index for index, _ in loader._pending] == [(1, 0), (1, 1)]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_unreadable_image_is_replaced_in_training_and_fatal_in_evaluation(dataset, workers):
    dataset[4].path.write_bytes(dataset[4].path.read_bytes()[:100])
    reader = train_reader(drop_last=False)
    with reader(dataset, workers) as loader:
        batches = list(loader)
    [reason] = [reason for batch in batches for reason in batch.skipped]
    assert "5.jpg" in reason
    assert len(rows(batches)) == 11 and 5 not in sum(ids(batches), ())
    assert rows(batches) == rows(reader(dataset, 0))
    with EvalReader()(dataset, workers) as loader, pytest.raises(DataError, match=r"5\.jpg"):
        list(loader)


def test_nothing_readable_is_an_error(dataset):
    for sample in dataset:
        sample.path.write_bytes(b"")
    with pytest.raises(DataError, match=r"in a row.*\.jpg"):
        list(train_reader()(dataset, 0))


def test_a_bug_names_its_image_and_keeps_its_traceback(dataset):
    def faulty():
        return 1 / 0

    reader = train_reader(on_image(3, faulty), shuffle=False)
    with pytest.raises(PipelineError, match=r"3\.jpg") as raised:
        list(reader(dataset, 0))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    with reader(dataset, 2) as loader, pytest.raises(PipelineError, match=r"(?s)3\.jpg.*in faulty"):
        list(loader)


def test_a_user_error_in_a_worker_keeps_its_type(dataset):
    class UnpicklableError(ConfigError):
        pass

    def refuse():
        raise UnpicklableError("Lower the size.")

    loader = train_reader(on_image(3, refuse), shuffle=False)(dataset, 1)
    with loader, pytest.raises(ConfigError, match=r"^Lower the size\..*3\.jpg"):
        list(loader)


def test_a_killed_worker_is_an_error(dataset):
    die = on_image(3, lambda: os.kill(os.getpid(), signal.SIGKILL))
    loader = train_reader(die, shuffle=False)(dataset, 2)
    with pytest.raises(UserError, match=r"signal 9.*3\.jpg.*worker_num"):
        list(loader)
    assert workers_of(loader) == []


def test_what_a_worker_logs_reaches_the_parents_handlers(dataset, caplog):
    warn = on_image(3, lambda: logging.getLogger("mine").warning("odd %s", threading.Lock()))
    with EvalReader([warn])(dataset, 2) as loader:
        list(loader)
    assert [message[:3] for message in caplog.messages] == ["odd"]


def test_workers_compute_on_one_thread_though_the_parent_has_used_more(dataset):
    def count_threads(sample, context):
        cv2.GaussianBlur(np.zeros((600, 600, 3), np.uint8), (5, 5), 0)
        blas = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        most = max(cv2.getNumThreads(), *(library["num_threads"] for library in blas))
        return replace(sample, image_id=most)

    before = cv2.getNumThreads()
    cv2.setNumThreads(4)
    try:
        assert count_threads(dataset[0], None).image_id >= 4
        with EvalReader([count_threads])(dataset, 1) as loader:
            assert set(ids(loader)) == {(1,)}
    finally:
        cv2.setNumThreads(before)


def test_workers_ignore_the_signals_that_stop_a_run(dataset):
    with train_reader()(dataset, 2) as loader:
        next(iter(loader))
        for worker in workers_of(loader):
            worker.send_signal(signal.SIGINT)
            worker.send_signal(signal.SIGTERM)
        assert len(ids(loader.epoch(1))) == 5


def test_a_limit_on_the_size_of_files_does_no_harm(dataset):
    limit = on_image(3, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    with EvalReader([limit])(dataset, 1) as loader:
        assert rows(loader) == rows(EvalReader()(dataset, 0))


def test_workers_do_not_hold_the_parents_lock(dataset, tmp_path):
    with train_reader()(dataset, 1) as loader, filelock.FileLock(tmp_path / "run.lock"):
        next(iter(loader))
        [worker] = workers_of(loader)
        assert not any("run.lock" in file.path for file in worker.open_files())


PARENT = """
import sys, time
from ppdet_lite.loader import EvalReader
from ppdet_lite.datasets import ImageFolder

def stall(sample, context):
    time.sleep(600 * (sample.image_id > 0))
    return sample

loader = EvalReader([stall])(ImageFolder(sys.argv[1], "pictures"), 1)
loader._load(0, 0)
assert "paddle" not in sys.modules
print(loader._workers[0].process.pid, flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
@pytest.mark.parametrize("killed", [True, False])
def test_a_busy_worker_exits_with_its_parent(dataset, tmp_path, killed):
    command = [sys.executable, "-c", PARENT, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        if killed:
            parent.kill()
    assert parent.returncode == (-signal.SIGKILL if killed else 0)
    assert has_ended(worker)


@pytest.mark.slow
def test_memory_does_not_grow(dataset):
    with train_reader(batch_size=1)(dataset, 1) as loader:

        def resident_after(epochs):
            for epoch in epochs:
                rows(loader.epoch(epoch))
            return np.array([p.memory_info().rss for p in (psutil.Process(), *workers_of(loader))])

        warm = resident_after(range(20))
        assert (resident_after(range(20, 60)) - warm < 1 << 20).all()
