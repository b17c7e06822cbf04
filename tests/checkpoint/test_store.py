import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from ppdet_lite.checkpoint.format import Checkpoint, Header
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.errors import CheckpointError
from ppdet_lite.weights import Weights


def checkpoint(step):
    weights, raw = (Weights({"w": np.full(500, value, np.float32)}) for value in (step, -step))
    return Checkpoint(Header("run", step, 0.0), weights, raw, {"step": step})


def step_of(read):
    """The checkpoint's step. Fails if its files are from different steps."""
    parts = read.weights.arrays["w"][0], -read.raw_weights.arrays["w"][0], read.state["step"]
    [step] = {read.header.step, *parts}
    return step


@pytest.fixture
def store(tmp_path):
    (tmp_path / "run").mkdir()
    store = CheckpointStore(tmp_path / "run")
    store.save("0", checkpoint(1))
    store.save("best_model", checkpoint(2))
    return store


def test_a_kill_between_any_two_operations_leaves_the_old_or_the_new(store, monkeypatch):
    snapshots = []

    def after_a_copy(operation):
        def wrapped(*arguments):
            snapshots.append(shutil.copytree(store.folder, f"{store.folder}{len(snapshots)}"))
            return operation(*arguments)

        return wrapped

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", after_a_copy(os.fsync))
        patch.setattr(Path, "replace", after_a_copy(Path.replace))
        store.save("best_model", checkpoint(3))
    steps = []
    for folder in map(Path, snapshots):
        found = CheckpointStore(folder)
        steps.append(step_of(found.read_if_valid("best_model")))
        with found.locked():
            assert step_of(found.newest()[1]) == steps[-1]
        assert not list(folder.glob("*.partial"))
    assert steps == [2, 2, 2, 2, 3, 3, 3]


@pytest.mark.parametrize("failing", range(3))
def test_a_full_disk_leaves_the_old_and_no_temporary_files(store, monkeypatch, failing):
    calls, before = itertools.count(), sorted(store.folder.iterdir())

    def fsync(descriptor):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(CheckpointError, match=r"best_model: No space left.*-r auto"):
        store.save("best_model", checkpoint(3))
    assert step_of(store.read_if_valid("best_model")) == 2
    assert sorted(store.folder.iterdir()) == before


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-20] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("suffix", ["pdparams", "pdema", "pdresume"])
@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: path.write_bytes(b"")])
def test_a_damaged_checkpoint_is_logged_skipped_and_kept(store, caplog, suffix, damage):
    damage(store.folder / f"best_model.{suffix}")
    assert step_of(store.newest()[1]) == 1
    assert f"best_model.{suffix} is damaged" in caplog.text
    store.set_damaged_aside()
    assert len(list(store.folder.glob("damaged_*/best_model.*"))) == 3


def test_the_newest_is_the_last_written_whatever_its_name_or_clock(store):
    store.save("step_1", checkpoint(1))
    os.utime(store.folder / "step_1.pdresume", (0, 0))
    assert store.newest()[0].name == "step_1"


def test_a_later_format_asks_for_an_upgrade_and_is_not_treated_as_damage(store):
    path = store.folder / "best_model.pdresume"
    path.write_bytes(path.read_bytes().replace(b"checkpoint 2 ", b"checkpoint 9 ", 1))
    with pytest.raises(CheckpointError, match=r"format 9.*Upgrade"):
        store.newest()
