"""Weights of every kind, and checkpoints, read as far as a command takes them."""

import json
import pickle
import shutil

import numpy as np
import paddle
import pytest

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.metrics_file import read_rows
from ppdet_lite.checkpoint.paddledetection import read_best_score
from ppdet_lite.checkpoint.retention import remove_old
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.checkpoint.weights_choice import resolve_weights
from ppdet_lite.config import load_config
from ppdet_lite.weights import load_pretrained, read_pickle
from tests.engine.project import Project, same_weights
from tests.fuzzing.mutation import BINARY, JSON, TEXT, fuzz, fuzz_files, mutate_tree
from tests.oracles.test_recorded import write_saved_model
from tests.weights.test_hub import first_stages_of_timms_resnet18, write_detr, write_model

pytestmark = pytest.mark.slow
METADATA = "ppdet_lite@@"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"))
    project.train("epoch=2", "Toy.width=1", validate=True)
    return project


@pytest.fixture(scope="module")
def entries(trained):
    return read_pickle(trained.folder() / "model_final.pdparams")


def test_our_weights_are_read_unchanged_or_not_at_all(trained, tmp_path):
    whole = trained.folder() / "model_final.pdparams"
    valid, expected = whole.read_bytes(), read_weights(whole).arrays

    def read(data):
        (tmp_path / "m.pdparams").write_bytes(data)
        assert same_weights(read_weights(tmp_path / "m").arrays, expected)

    fuzz(read, [valid], BINARY)


def test_paddles_weights(trained, entries, tmp_path):
    model = trained.trainer("Toy.width=1").model
    arrays = {name: array for name, array in entries.items() if name != METADATA}
    split = {"x": {"slices": ["x0"], "OriginShape": [1, 2]}}
    tree = arrays | {"x0": np.ones(2), "UnpackBigParamInfor@@": split}
    tree["StructuredToParameterName@@"] = {"x": "linear_0.w_0"}

    def read(data):
        (tmp_path / "m.pdparams").write_bytes(data)
        load_pretrained(model, read_weights(tmp_path / "m"))

    fuzz(read, [pickle.dumps(tree, protocol) for protocol in (2, 4, 5)], TEXT)
    fuzz(lambda one: read(pickle.dumps(one)), [tree], [mutate_tree])


def test_the_metadata_of_our_weights(trained, entries, tmp_path):
    def read(data):
        edited = entries | {METADATA: np.frombuffer(data, np.uint8)}
        (tmp_path / "m.pdparams").write_bytes(pickle.dumps(edited))
        weights = read_weights(tmp_path / "m")
        json.dumps([weights.classes, weights.history.to_json()], allow_nan=False)
        trained.trainer("Toy.width=1", mode="test").load_weights(tmp_path / "m")

    fuzz(read, [entries[METADATA].tobytes()], JSON, inputs=10)


@pytest.mark.parametrize("kind", ["timm", "detr"])
def test_hugging_faces_models(kind, tmp_path):
    if kind == "timm":
        description = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": 1}}
        write_model(tmp_path, first_stages_of_timms_resnet18(), description)
    else:
        write_detr(tmp_path, 3, id2label={"0": "cat", "1": "dog"}, dilation=False)
        settings = {"image_mean": [0.5] * 3, "do_normalize": True}
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    config = load_config("detr_r50", ["ResNet.depth=18"])
    fuzz_files(lambda: read_weights(tmp_path, config), list(tmp_path.iterdir()), inputs=10)


def test_the_description_of_a_dfine(tmp_path):
    config = load_config("dfine_n")
    write_saved_model("dfine_n", tmp_path)
    fuzz_files(lambda: read_weights(tmp_path, config), [tmp_path / "config.json"], inputs=3)


def test_a_runs_checkpoints(trained, tmp_path):
    """A damaged checkpoint is skipped, and spoils no other."""
    folder = shutil.copytree(trained.folder(), tmp_path / "run")
    intact = CheckpointStore(folder).read_if_valid("0")

    def read():
        store = CheckpointStore(folder)
        assert store.newest() and store.read_if_valid("0").header == intact.header
        remove_old(store, 9, 1.0)
        read_weights(resolve_weights(folder))

    fuzz_files(read, list(folder.glob("best_model.*")))

    first, header, rest = (folder / "best_model.pdresume").read_bytes().split(b"\n", 2)

    def read_with(header):
        (folder / "1.pdresume").write_bytes(b"\n".join([first, header, rest]))
        read()

    fuzz(read_with, [header], JSON)


def test_a_runs_metrics(trained, tmp_path):
    lines = (trained.folder() / "metrics.jsonl").read_bytes().splitlines()

    def read(line):
        (tmp_path / "metrics.jsonl").write_bytes(b"\n".join([line, lines[0]]))
        table = [[row.step, row.epoch, *row.values.values()] for row in read_rows(tmp_path)]
        assert table and all(np.array(row, float).ndim == 1 for row in table)

    fuzz(read, [lines[0], lines[-1]], JSON)


def test_paddledetections_checkpoint(trained, tmp_path):
    trainer = trained.trainer("Toy.width=1", "epoch=1", f"save_dir={tmp_path}")
    optimizer = paddle.optimizer.AdamW(0.01, parameters=trainer.model.parameters())
    sum(p.sum() for p in trainer.model.parameters() if not p.stop_gradient).backward()
    optimizer.step()
    paddle.save(trainer.model.state_dict(), str(tmp_path / "0.pdparams"))
    paddle.save(optimizer.state_dict(), str(tmp_path / "0.pdopt"))
    counts = {"last_epoch": 1, "LR_Scheduler": {"last_epoch": 4}, "master_weights": {}}

    def resume(pdopt):
        (tmp_path / "0.pdopt").write_bytes(pickle.dumps(pdopt))
        shutil.rmtree(tmp_path / "toy", ignore_errors=True)
        trained.train("Toy.width=1", "epoch=1", f"save_dir={tmp_path}", resume=tmp_path / "0")

    def read_score(states):
        (tmp_path / "best.pdstates").write_bytes(pickle.dumps(states))
        assert np.isfinite(read_best_score(tmp_path / "best.pdstates"))

    fuzz(resume, [read_pickle(tmp_path / "0.pdopt") | counts], [mutate_tree], inputs=4)
    fuzz(read_score, [{"metric": 0.5, "epoch": 3}], [mutate_tree])
