"""A setting takes effect or is refused, and settings from training are stored in the weights."""

import json
import pickle
import shutil

import numpy as np
import pytest
import yaml

import ppdet_lite
from ppdet_lite import UserError
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.config import load_config
from ppdet_lite.engine import Trainer
from tests.datasets.formats import Scene, put, scenes, write_splits
from tests.engine.project import ROOT
from tests.jobs.commands import QUICK, SMALL_IMAGES, command, run, unsplit

FORMAT_1 = ROOT / "tests/release/format_1"


def without_names(project):
    entries = project.weights()
    (project.root / "plain.pdparams").write_bytes(pickle.dumps(entries))
    return project.root / "plain.pdparams"


@pytest.mark.slow
def test_class_names_take_precedence_over_the_order_of_the_data(project):
    project.train("epoch=6")
    expected = ppdet_lite.load(project.config_file).evaluate()["bbox_ap"]
    labels = json.loads((project.data / "val.json").read_text())
    for row in labels["categories"]:
        row["id"] = 3 - row["id"]
    for row in labels["annotations"]:
        row["category_id"] = 3 - row["category_id"]
    (project.data / "val.json").write_text(json.dumps(labels))
    model = ppdet_lite.load(
        project.config_file, weights=without_names(project), class_names=["red", "blue"]
    )
    assert model.evaluate()["bbox_ap"] == expected > 0.1
    with pytest.raises(UserError, match="class_names has 3"):
        model.evaluate(class_names=["red", "blue", "green"], num_classes=2)


@pytest.mark.parametrize("source", ["step_6.pdparams", "onnx"])
def test_class_names_rename_a_models_classes_or_are_refused(source):
    model = ppdet_lite.load(FORMAT_1 / source, class_names=["rot", "blau"])
    assert model.names == ["rot", "blau"]
    assert set(model.predict(FORMAT_1 / "image.png", 0).names) <= {"rot", "blau"}
    for names in (["blue", "red"], ["red"]):
        with pytest.raises(UserError, match="red, blue"):
            ppdet_lite.load(FORMAT_1 / source, class_names=names).predict(FORMAT_1 / "image.png")


@pytest.mark.parametrize("source", ["step_6.pdparams", "onnx"])
@pytest.mark.parametrize("setting", [{"classes": ["red"]}, {"MultiClassNMS": {"keep_top_k": 1}}])
def test_a_setting_with_no_effect_on_prediction_is_refused(source, setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        ppdet_lite.load(FORMAT_1 / source, **setting).predict(FORMAT_1 / "image.png")


@pytest.mark.parametrize(
    "setting",
    ["TestReader.sample_transforms=[Decode]", "amp=true", "eval_loss=true", "num_classes=2"],
)
def test_a_setting_with_no_effect_on_an_export_is_refused(project, capsys, setting):
    assert run(project, "eval", "--model_dir", FORMAT_1 / "onnx", options=[setting]) == 2
    assert "no effect on an exported model" in capsys.readouterr().err


def test_an_override_from_training_applies_to_later_commands(project):
    assert run(project, "train", options=["epoch=1", "Toy.width=4"]) == 0
    assert (
        command("train", "-c", project.folder() / "config.yml", "-r", "auto", "-o", "epoch=2") == 0
    )
    assert run(project, "eval") == 0


def test_a_users_file_takes_precedence_over_an_override_in_training(project):
    assert run(project, "train", options=["epoch=1", "Toy.width=4"]) == 0
    edited = (project.folder() / "config.yml").read_text().replace("width: 4", "width: 6")
    put(project.root / "copy.yml", edited)
    with pytest.raises(UserError, match=r"\[6"):
        ppdet_lite.load("copy.yml", weights=project.folder()).evaluate()


def test_a_num_classes_that_data_replaced_in_training_stays_replaced(project):
    project.config_file.write_text(project.config_file.read_text() + "num_classes: 80\n")
    photos = unsplit(project.root / "photos", 20)
    assert run(project, "train", "--data", photos, options=["epoch=1"]) == 0
    assert ppdet_lite.load(project.config_file).names == ["red", "blue"]


def test_an_export_takes_no_other_weights():
    with pytest.raises(UserError, match="Leave out weights"):
        ppdet_lite.load(FORMAT_1 / "onnx", weights=FORMAT_1 / "step_6.pdparams")


def test_more_objects_in_an_image_than_a_detr_has_queries_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    crowd = Scene("crowd", [("cat", n % 50, n // 50, n % 50 + 9, 30) for n in range(150)])
    write_splits("voc", tmp_path / "data", train=[crowd], val=scenes(1, "v"))
    model = ppdet_lite.load("detr_r50", pretrain_weights=None, worker_num=0)
    with pytest.raises(UserError, match=r"150 objects.*num_queries=150"):
        model.train("data", epoch=1)


@pytest.mark.slow
def test_one_cap_on_detections_is_stored_in_the_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    crowd = Scene("crowd", [("cat", n % 50, n // 50, n % 50 + 9, 30) for n in range(150)])
    write_splits("coco", tmp_path / "data", train=[crowd, *scenes(3)], val=scenes(2, "v"))
    sections = {
        f"{part}Dataset": {"name": "DataFolder", "dataset_dir": "data", "split": split}
        for part, split in (("Train", "train"), ("Eval", "val"))
    }
    put(tmp_path / "crowds.yml", yaml.dump({"_BASE_": ["picodet_xs_320"], **sections}))
    small = [*SMALL_IMAGES, "eval_size=[64, 64]", "TrainReader.batch_size=2"]
    train = ["train", "-c", "crowds.yml", "-o", *QUICK, *small, "pretrain_weights=", "epoch=1"]
    assert command(*train) == 0
    everything = {"MultiClassNMS": {"score_threshold": 0, "nms_threshold": 1}}
    model = ppdet_lite.load("crowds.yml", worker_num=0, **everything)
    assert {len(one) for one in model.evaluate("data").detections} <= set(range(101, 301))
    assert len(model.predict(np.zeros((64, 64, 3), np.uint8), 0)) > 100
    manifest = yaml.safe_load((model.export() / "infer_cfg.yml").read_text())
    assert manifest["NMS"]["keep_top_k"] == 300


def peak_lr(project, run):
    return max(row["learning_rate"] for row in project.rows("train", run=run))


@pytest.mark.slow
@pytest.mark.parametrize("first", [{}, {"LearningRate": {"base_lr": 0.002}}])
@pytest.mark.parametrize("optimizer", ["AdamW", "Momentum"])
def test_the_learning_rate_is_the_same_round_after_round(project, optimizer, first):
    chosen = {"OptimizerBuilder": {"optimizer": {"type": optimizer}}, **first}
    model, peaks = ppdet_lite.load(project.config_file), []
    for name in ("one", "two", "three"):
        model.train(project.data, save_dir=name, epoch=2, log_iter=1, validate=False, **chosen)
        peaks.append(peak_lr(project, name))
        model, chosen = ppdet_lite.load(model.run.folder, worker_num=0, compute_threads=1), {}
    assert peaks == pytest.approx(peaks[:1] * 3)


@pytest.mark.slow
def test_an_edited_copy_of_a_runs_config_takes_effect(project):
    photos = unsplit(project.root / "photos", 20)
    assert run(project, "train", "--data", photos, options=["epoch=1", "log_iter=1"]) == 0
    config = yaml.safe_load((project.folder() / "config.yml").read_text())
    config["epoch"], config["TrainDataset"]["repeat"] = 2, 3
    put(project.root / "copy.yml", yaml.dump(config))
    assert command("train", "-c", "copy.yml", "--data", photos) == 0
    trained = read_weights("output/copy/model_final").config
    assert (trained.epoch, trained.TrainDataset.repeat) == (2, 3)
    assert trained.LearningRate.base_lr == config["LearningRate"]["base_lr"]


@pytest.mark.slow
def test_layers_that_got_no_weights_are_not_frozen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_splits("voc", tmp_path / "data", train=scenes(2), val=scenes(1, "v"))
    frozen = ["ResNet.depth=18", "ResNet.freeze_at=0", "ResNet.freeze_norm=true"]
    options = [*QUICK, *SMALL_IMAGES, *frozen, "pretrain_weights=", "use_ema=false"]
    train = ["train", "-c", "yolov3_r34", "--data", "data", "-o", *options, "snapshot_epoch=1"]
    assert command(*train, "epoch=2") == 0
    assert command(*train, "epoch=2", "save_dir=again", "-r", "output/yolov3_r34/0") == 0
    first, last, resumed = (
        read_weights(f"{name}").arrays
        for name in (
            *("output/yolov3_r34/0", "output/yolov3_r34/model_final"),
            "again/yolov3_r34/model_final",
        )
    )
    backbone = [name for name in first if name.startswith("backbone.")]
    assert [name for name in backbone if np.array_equal(first[name], last[name])] == []
    assert all(np.array_equal(last[name], resumed[name]) for name in last)


def test_freezing_layers_that_got_no_weights_is_refused(project, capsys):
    assert run(project, "train", options=["freeze=[backbone]"]) == 2
    assert "would stay random" in capsys.readouterr().err


def test_a_change_after_the_trainer_was_made_is_refused(project):
    from ppdet_lite.core.workspace import load_config

    cfg = load_config(project.config_file)
    trainer = Trainer(cfg)
    cfg.epoch = 7
    with pytest.raises(UserError, match="epoch would have no effect"):
        trainer.train()


@pytest.mark.slow
def test_errors_suggest_flags_or_arguments_to_suit_the_caller(project, capsys):
    project.train("epoch=1")
    project.train("epoch=1", run="other")
    with pytest.raises(UserError, match=r"resume=True.*overwrite=True.*\(save_dir=") as error:
        ppdet_lite.load(project.config_file).train(resume=project.folder("other") / "model_final")
    assert " -" not in str(error.value)
    with pytest.raises(UserError, match=r'resume_weights\("auto"\).*overwrite=True.*cfg.save_dir'):
        Trainer(load_config(project.config_file)).train()
    assert run(project, "train") == 2
    assert "--overwrite" in capsys.readouterr().err


def test_a_stream_names_a_damaged_image_and_continues(project, caplog):
    model = ppdet_lite.load(FORMAT_1 / "onnx")
    (project.data / "train_3.png").write_bytes(b"\x89PNG")
    assert len(list(model.stream(project.data))) == 22
    assert "train_3.png" in caplog.text
    with pytest.raises(UserError, match=r"train_3\.png"):
        list(model.stream([project.data / "train_3.png"]))
    with pytest.raises(UserError, match=r"train_3\.png"):
        model.predict([project.data / "train_2.png", project.data / "train_3.png"])


@pytest.mark.parametrize("file", ["onnx/model.onnx", "onnx/infer_cfg.yml"])
def test_a_file_of_an_export_stands_for_its_folder(file):
    assert ppdet_lite.load(FORMAT_1 / file).names == ["red", "blue"]


def test_a_graph_without_its_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no infer_cfg\.yml beside it"):
        ppdet_lite.load(shutil.copy(FORMAT_1 / "paddle/model.json", tmp_path))


@pytest.mark.parametrize("source", ["step_6.pdparams", "onnx"])
def test_a_model_that_has_predicted_can_be_pickled(source):
    model = ppdet_lite.load(FORMAT_1 / source)
    expected = model.predict(FORMAT_1 / "image.png", 0).to_numpy()
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(FORMAT_1 / "image.png", 0).to_numpy(), expected)
