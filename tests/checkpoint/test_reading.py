"""Finding and reading weights and checkpoints."""

import gc
import weakref

import numpy as np
import pytest

import ppdet_lite
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.resume import find_resume_point
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.checkpoint.weights_choice import resolve_weights
from ppdet_lite.config import load_config
from ppdet_lite.weights import pdparams
from tests.weights.test_pdparams import ARRAYS, save


def test_loading_a_model_keeps_no_arrays_before_they_are_needed(tmp_path, monkeypatch):
    path, arrays = save(tmp_path / "m.pdparams", config=load_config("picodet_s_320")), []
    monkeypatch.setattr(pdparams, "upcast_half", lambda a: arrays.append(weakref.ref(a)) or a)
    ppdet_lite.load(path)
    gc.collect()
    assert arrays and all(array() is None for array in arrays)


def test_each_read_has_its_own_arrays_and_sees_the_current_file(tmp_path):
    path = save(tmp_path / "m.pdparams")
    read_weights(path).arrays["b"][:] = 7
    np.testing.assert_equal(read_weights(path).arrays, ARRAYS)
    save(path, {"new": np.ones(1)})
    assert list(read_weights(path).arrays) == ["new"]


@pytest.mark.parametrize("path", ["~nobody_here/x", "x" * 5000, "."], ids=["home", "long", "dot"])
def test_an_odd_path_is_refused_plainly(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ppdet_lite.UserError, match=r"no weights file|too long"):
        read_weights(resolve_weights(path))
    with pytest.raises(ppdet_lite.UserError, match="no checkpoint"):
        find_resume_point(path, CheckpointStore(tmp_path), None)
