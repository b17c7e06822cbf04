"""A weights file is read once, however often its metadata is asked for."""

import numpy as np
import pytest

import ppdet_lite
from ppdet_lite.checkpoint import describe_weights, read_weights
from ppdet_lite.cli import main
from ppdet_lite.weights import pdparams
from tests.weights.test_pdparams import ARRAYS, CLASSES, save


@pytest.fixture
def reads(monkeypatch):
    paths, read_pickle = [], pdparams.read_pickle
    monkeypatch.setattr(pdparams, "read_pickle", lambda p: paths.append(p) or read_pickle(p))
    return paths


def test_evaluation_reads_its_weights_once(project, reads, monkeypatch):
    project.train("epoch=1")
    monkeypatch.chdir(project.root)
    file = (project.folder() / "model_final.pdparams").relative_to(project.root)
    for evaluate in (
        lambda: main(["eval", *project.arguments()]) == 0,
        lambda: main(["eval", "-o", f"weights={file}", "worker_num=0"]) == 0,
        lambda: ppdet_lite.load(file, worker_num=0).evaluate(),
    ):
        reads.clear()
        assert evaluate()
        assert [path.name for path in reads] == [file.name]


def test_described_arrays_go_to_one_reader_only(tmp_path, reads):
    path = save(tmp_path / "m.pdparams", classes=CLASSES)
    described = describe_weights(path)
    assert (described.arrays, described.classes) == ({}, CLASSES)
    first = read_weights(path)
    assert len(reads) == 1
    first.arrays["b"][:] = 7
    np.testing.assert_equal(read_weights(path).arrays, ARRAYS)


def test_a_file_that_changed_after_it_was_described_is_read_again(tmp_path):
    path = save(tmp_path / "m.pdparams")
    describe_weights(path)
    save(path, {"new": np.ones(1)})
    assert list(read_weights(path).arrays) == ["new"]
