"""`uniform_output_enabled`: the folders and the summary that PaddleX reads."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from ppdet_lite import load, paddle_api
from ppdet_lite.engine.callbacks import uniform_output
from ppdet_lite.errors import ExportError
from ppdet_lite.weights import read_pickle
from tests.engine.project import same_weights

UNIFORM = "uniform_output_enabled=true"
SCORED = (UNIFORM, "best_metric=mine")


@pytest.fixture
def exports(monkeypatch):
    """Replaces the export, which takes longer than the training. Lists the exported epochs."""
    epochs = []

    def export(weights, workspace, folder, options):
        epochs.append(weights.history.epoch)
        (folder / "inference.yml").write_text(f"epoch: {epochs[-1]}")

    monkeypatch.setattr(uniform_output, "export_weights", export)
    return epochs


def summary(run="output"):
    return json.loads(Path(run, "train_result.json").read_text())


def listed(run="output"):
    models = summary(run)["models"].items()
    return {key: (Path(one["pdparams"]).stem, one.get("score")) for key, one in models if one}


def folders(run="output"):
    return sorted(path.name for path in Path(run).iterdir() if path.is_dir())


@pytest.mark.slow
def test_each_listed_file_exists_and_the_export_has_its_checkpoints_weights(project):
    project.train(*SCORED, "epoch=2", "pdx_model_name=YOLOv3-Toy", scores=[0.9, 0.4])
    assert listed() == {"last_1": ("model_final", 0.4), "last_2": ("0", 0.9)} | {
        "best": ("best_model", 0.9)
    }
    result = summary()
    assert result["done_flag"] and result["model_name"] == "YOLOv3-Toy"
    best = result["models"]["best"]
    assert {"pdparams", "pdopt", "pdstates", "pdema", "pdmodel", "pdiparams"} <= best.keys()
    del best["score"]
    for path in (*best.values(), result["config"], result["train_log"]):
        assert Path("output", path).is_file()
    info = json.loads(Path("output/best_model/best_model.info.json").read_text())
    assert info == read_pickle(Path("output", best["pdstates"])) == {"metric": 0.9, "epoch": 1}
    manifest = yaml.safe_load(Path("output", best["inference_config"]).read_text())
    assert manifest["Global"] == {"model_name": "YOLOv3-Toy"}
    for name in ("best_model", "model_final"):
        live, exported = (
            load(f"output/{name}/{part}").predict(project.data / "val_0.png", threshold=0).boxes
            for part in (f"{name}.pdparams", "inference")
        )
        assert len(live) and exported == pytest.approx(live, abs=1e-3)

    project.train("epoch=2", run="plain")
    assert same_weights(project.weights(), project.weights(run="plain"))


@pytest.mark.slow
@pytest.mark.parametrize("run", ["output", "elsewhere"])
def test_a_resume_from_a_copy_is_exact_and_keeps_the_best_model(project, exports, run):
    project.train(*SCORED, scores=[0.9, 0.4, 0.5], run="whole")
    assert exports == [0, 1, 2]  # the best model shares its epoch's export
    project.interrupt(10, *SCORED, scores=[0.9, 0.4])
    assert not summary()["done_flag"]
    shutil.rmtree(project.folder())
    project.train(*SCORED, scores=[0.5], resume="output/1/1", run=run)
    assert same_weights(project.weights(run=run), project.weights(run="whole"))
    assert listed(run)["best"] == ("best_model", 0.9) and summary(run)["done_flag"]


@pytest.mark.slow
def test_a_resume_makes_the_copies_that_are_missing(project, exports):
    project.train(UNIFORM)
    shutil.rmtree("output/model_final")
    project.train(UNIFORM, resume="auto")
    assert listed()["last_1"] == ("model_final", None)
    assert Path("output/model_final/inference/inference.yml").read_text() == "epoch: 2"


@pytest.mark.slow
def test_keep_last_also_limits_the_copies(project, exports):
    project.train(UNIFORM, "epoch=4", "keep_last=1")
    assert folders() == ["2", "model_final", "toy"]


@pytest.mark.slow
def test_a_second_run_into_one_folder_keeps_the_first_and_the_users_folders(project, exports):
    project.train(*SCORED, "epoch=2", scores=[0.9, 0.4])
    first, listed_first = project.weights(), listed()
    Path("output/2024").mkdir()
    start = "pretrain_weights=output/best_model/best_model.pdparams"
    project.train(*SCORED, "epoch=1", start, scores=[0.2])
    assert listed() == {"last_1": ("model_final", 0.2), "best": ("best_model", 0.2)}
    assert folders() == ["2024", "best_model", "earlier_run", "model_final", "toy"]
    assert listed("output/earlier_run") == listed_first
    assert folders("output/earlier_run") == ["0", "best_model", "model_final"]
    for kept in ("earlier_1", "../earlier_run/model_final"):
        assert same_weights(project.weights(f"{kept}/model_final.pdparams"), first)
    assert (project.folder() / "earlier_1/metrics.jsonl").is_file()


@pytest.mark.slow
def test_overwrite_replaces_another_runs_copies_and_keeps_the_users_files(project, exports):
    project.train(UNIFORM)
    Path("output/0/notes.txt").write_text("mine")
    project.train(UNIFORM, "filename=other", "epoch=1", overwrite=True)
    assert folders() == ["earlier_0", "model_final", "other", "toy"]
    assert Path("output/earlier_0/notes.txt").read_text() == "mine"


def test_paddlexs_own_files_are_kept(project, exports):
    Path("output").mkdir()
    for name in ("config.yaml", "train.log", "train_result.json"):
        Path("output", name).write_text("theirs")
    project.train(UNIFORM, "epoch=1")
    for name in ("config.yaml", "train.log", "earlier_train_result.json"):
        assert Path("output", name).read_text() == "theirs"


@pytest.mark.slow
@pytest.mark.parametrize("error", [ExportError, ValueError])
def test_a_failed_export_does_not_end_the_run(project, monkeypatch, error):
    def fail(*arguments):
        raise error("It differs.")

    monkeypatch.setattr(uniform_output, "export_weights", fail)
    project.train(UNIFORM, "epoch=2")
    assert "0 has no export" in project.log() and summary()["done_flag"]
    assert "pdmodel" not in summary()["models"]["last_1"]


def test_an_impossible_export_is_refused_before_training(project, monkeypatch):
    monkeypatch.setattr(paddle_api, "is_paddle_2", lambda: True)
    with pytest.raises(ExportError, match="export_with_pir needs Paddle 3"):
        project.train(UNIFORM, "export_with_pir=true")
    assert not Path("output").exists()
