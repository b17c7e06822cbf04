import json
import shutil
from unittest import mock

import pytest

from ppdet_lite.autoconfig.fitting import for_training
from ppdet_lite.autoconfig.recipe import Machine, Recipe
from ppdet_lite.cli import main
from ppdet_lite.config import Workspace, bundled_configs, dump_yaml, load_config, thaw
from ppdet_lite.config.checks import check_config
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.errors import ConfigError, DataError
from tests.datasets.formats import NAMES, Scene, put, scenes, write, write_splits

CPU = Machine()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_splits("voc", tmp_path_factory.mktemp("data"), all=scenes(20))


def fitted(data, *overrides, config="picodet_s_320", machine=CPU, **options):
    with mock.patch.object(Machine, "detect", return_value=machine):
        return for_training(load_config(config, overrides), DataSources.of(data), **options)


def peak_lr(config, steps=5):
    import ppdet_lite.optim  # noqa: F401

    schedule = Workspace(config).create("LearningRate")(steps, config.TrainReader.batch_size)
    return max(map(schedule, range(steps * config.epoch)))


def test_from_scratch_and_fine_tuning_get_their_own_recipes(data, caplog):
    caplog.set_level("INFO", "ppdet_lite")
    scratch, tuned = fitted(data, "pretrain_weights="), fitted(data)
    assert scratch.OptimizerBuilder.optimizer.type == "AdamW"
    assert peak_lr(scratch) == pytest.approx(0.003)
    assert tuned.OptimizerBuilder.optimizer.type == "Momentum"
    assert peak_lr(tuned) == pytest.approx(0.01 * 4 / 16)
    assert tuned.TrainDataset.classes == tuple(sorted(NAMES))
    assert tuned.weights is None
    assert "train 18, val 2" in caplog.text and "TrainReader.batch_size=4" in caplog.text


@pytest.mark.parametrize("start", ["pretrain_weights=", "pretrain_weights=some"])
def test_overrides_are_kept_and_other_keys_adapt(data, start):
    config = fitted(
        data,
        *(start, "epoch=5", "TrainReader.batch_size=2", "LearningRate.base_lr=0.5"),
        *("TrainDataset.repeat=3", "OptimizerBuilder.optimizer.type=Momentum"),
    )
    assert (config.epoch, config.TrainReader.batch_size, config.TrainDataset.repeat) == (5, 2, 3)
    assert config.OptimizerBuilder.optimizer.momentum == 0.9
    assert peak_lr(config) == 0.5
    assert config.LearningRate.schedulers[1].steps == 9


def test_keys_in_the_users_file_are_kept(data, tmp_path):
    text = "_BASE_: [picodet_s_320]\nepoch: 7\nnum_classes: 80\nLearningRate: {base_lr: 0.02}"
    config = fitted(data, config=put(tmp_path / "mine.yml", text))
    assert (config.epoch, config.TrainReader.batch_size, peak_lr(config)) == (7, 4, 0.02)
    assert "num_classes" not in config


@pytest.mark.slow
def test_every_config_of_ours_can_be_fitted(data):
    import ppdet_lite.engine  # noqa: F401

    families = {path.parent: name for name, path in bundled_configs().items()}
    for name in (name for folder, name in families.items() if folder.name != "classification"):
        for start in ([], ["pretrain_weights="]):
            config = check_config(Workspace(fitted(data, *start, config=name)))
            assert 0 < peak_lr(config) < 0.05, name


def test_paddledetections_recipes_are_refitted(data, shared):
    [path] = (shared / "upstream-configs").rglob("picodet_s_320_coco_lcnet.yml")
    config = fitted(data, "epoch=10", config=path)
    assert config.TrainReader.batch_size == 4 and config.PicoHeadV2.static_assigner_epoch == "30%"
    assert peak_lr(config) == pytest.approx(0.32 * 4 / (64 * 8))


def test_keys_in_a_file_that_extends_a_paddledetection_config_are_kept(data, shared, tmp_path):
    [path] = (shared / "upstream-configs").rglob("picodet_s_320_coco_lcnet.yml")
    put(tmp_path / "mine.yml", f"_BASE_: [{json.dumps(str(path))}]\nepoch: 7\n")
    config = fitted(data, config=tmp_path / "mine.yml")
    assert config.epoch == 7 and config.TrainReader.batch_size == 4


@pytest.mark.parametrize(
    "images, machine, batch",
    [
        (3, CPU, 3),
        (6, Machine(ranks=2), 3),
        (200, CPU, 4),
        (100_000, CPU, 8),
        (100_000, Machine(8, True), 16),
        (200, Machine(1, True), 4),
    ],
)
def test_the_batch_size_depends_on_data_and_machine(images, machine, batch):
    choices = Recipe(load_config("picodet_s_320"), lambda key: False, images, machine).choices()
    assert choices["TrainReader.batch_size"] == batch


def test_a_resumed_run_keeps_its_recipe_on_another_machine(data, tmp_path):
    first = fitted(data, "pretrain_weights=", "epoch=9")
    earlier = load_config(put(tmp_path / "picodet_s_320.yml", dump_yaml(first)))
    again = fitted(data, "pretrain_weights=", machine=Machine(8, True), resumed=earlier)
    assert thaw(again) == thaw(first)
    assert fitted(data, "epoch=20", resumed=earlier).epoch == 20


def test_nms_keeps_more_boxes_than_the_fullest_image_has(tmp_path):
    write_splits("voc", tmp_path, all=[Scene("crowd", [("cat", 1, 1, 9, 9)] * 150)])
    assert fitted(tmp_path).MultiClassNMS.keep_top_k == 300


def test_images_whose_labels_are_not_found_are_not_background(tmp_path):
    write("yolo", scenes(5), tmp_path / "images", tmp_path / "marks")
    put(tmp_path / "data.yaml", "train: images\nnames: [a, b, c]")
    with pytest.raises(DataError, match=r"hold no objects.* belong in 'labels'"):
        fitted(tmp_path)


def test_results_never_go_into_the_data(data, monkeypatch):
    monkeypatch.chdir(data)
    with pytest.raises(ConfigError, match="inside the data's folder"):
        fitted(".")


@pytest.mark.slow
def test_train_resume_and_evaluate_from_the_command_line(data, tmp_path, monkeypatch, capsys):
    def listing():
        return {file: file.stat().st_mtime_ns for file in [data, *data.rglob("*")]}

    monkeypatch.chdir(tmp_path)
    before = listing()
    size = "{BatchRandomResize: {target_size: [64], keep_ratio: false}}"
    small = [f"TrainReader.batch_transforms=[{size}, NormalizeImage: {{}}]", "eval_size=[64, 64]"]
    common = ["-c", "picodet_xs_320", "--data", str(data), "-o", "worker_num=0", *small]
    train = ["train", "--eval", *common, "pretrain_weights="]
    assert main([*train, "epoch=1"]) == 0
    assert main([*train, "-r", "auto"]) == 0
    assert "Changed since" not in capsys.readouterr().out
    shutil.copy("output/picodet_xs_320/best_model.pdparams", "copy.pdparams")
    for arguments in (common, ["--data", str(data), "-o", "weights=copy"]):
        assert main(["eval", *arguments, "MultiClassNMS.score_threshold=0"]) == 0
        assert "Scoring the split 'val'" in capsys.readouterr().out
        results = json.loads((tmp_path / "bbox.json").read_text())
        assert len({result["image_id"] for result in results}) == 2
    assert listing() == before
