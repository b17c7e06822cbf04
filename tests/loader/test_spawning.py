"""Outside Linux, workers are spawned. A user's script needs no main guard there either."""

import sys
import threading

import pytest

from ppdet_lite.errors import UserError
from ppdet_lite.loader import EvalReader
from tests.engine.launching import run

SCRIPT = """
from dataclasses import replace
from ppdet_lite.datasets import ImageFolder
from ppdet_lite.loader import EvalReader, pool

pool.START_METHOD = "spawn"
print("started", flush=True)
OFFSET = 100

class Mine(ImageFolder):
    def __getitem__(self, index):
        return replace(super().__getitem__(index), image_id=index + OFFSET)

def double(sample, context):
    return replace(sample, image_id=sample.image_id * 2)

dataset = Mine(".", "pictures")
dataset.larger_than_a_pipe = bytes(1 << 22)
with EvalReader([double])(dataset, 1) as batches:
    print(batches._load(0, 1).image_ids)
"""


@pytest.mark.slow
def test_a_script_without_a_guard_runs_once_with_its_own_classes(dataset, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    finished = run([sys.executable, "script.py"], tmp_path)
    assert (finished.status, finished.output, finished.orphans) == (0, "started\n(202,)\n", [])


@pytest.mark.slow
def test_an_imported_module_without_a_guard_fails_and_names_it(dataset, tmp_path):
    (tmp_path / "module.py").write_text(SCRIPT)
    finished = run([sys.executable, "-c", "import module"], tmp_path)
    assert finished.status == 1 and not finished.orphans
    assert 'if __name__ == "__main__":' in finished.output


def test_a_transform_that_cannot_be_pickled_is_refused(dataset, monkeypatch):
    monkeypatch.setattr("ppdet_lite.loader.pool.START_METHOD", "spawn")
    lock = threading.Lock()
    with pytest.raises(UserError, match=r"cannot be sent.*lock.*worker_num: 0"):
        list(EvalReader([lambda sample, context: lock and sample])(dataset, 1))
