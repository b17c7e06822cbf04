"""The augmentation and the schedule that `--data` chooses."""

import pytest

from ppdet_lite.autoconfig.recipe import Machine, Recipe
from ppdet_lite.config import dump_yaml, load_config, thaw
from tests.datasets.formats import put
from tests.datasets.test_fitting import data, fitted

__all__ = ["data"]


def steps(config):
    return [name for step in thaw(config.TrainReader.sample_transforms) for name in step]


@pytest.mark.parametrize("name", ["picodet_s_320", "ppyoloe_plus_s", "rtdetr_r18"])
def test_a_mosaic_replaces_the_crop_and_stops_before_the_end(data, name):
    config = fitted(data, config=name)
    assert steps(config)[:2] == ["Decode", "RandomMosaic"]
    assert sorted(steps(config)[2:]) == ["RandomDistort", "RandomFlip"]
    assert config.TrainReader.transform_schedulers[0].RandomMosaic.stop_epoch == "85%"


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("picodet_s_320", ["TrainReader.sample_transforms=[Decode: {}, RandomCrop: {}]"]),
        ("picodet_s_320", ["TrainReader.transform_schedulers=[RandomCrop: {stop_epoch: 1}]"]),
        ("yolov3_darknet53", []),
        ("faster_rcnn_r50", []),
        ("deim_n", []),
    ],
)
def test_the_users_transforms_and_other_methods_are_kept(data, name, overrides):
    assert steps(fitted(data, *overrides, config=name)) == steps(load_config(name, overrides))


def test_a_large_data_set_keeps_the_configs_transforms():
    recipe = Recipe(load_config("picodet_s_320"), lambda key: False, 5000, Machine())
    assert "TrainReader.sample_transforms" not in recipe.choices()


def test_a_run_that_began_without_a_mosaic_resumes_without_one(data, tmp_path):
    first = fitted(data, "TrainReader.sample_transforms=[Decode: {}, RandomCrop: {}]")
    earlier = load_config(put(tmp_path / "picodet_s_320.yml", dump_yaml(first)))
    assert thaw(fitted(data, resumed=earlier).TrainReader) == thaw(first.TrainReader)


def test_phases_in_epochs_keep_their_share_of_the_run():
    stated = {"epoch": 300, "TrainReader.mosaic_epoch": 285, "YOLOXHead.l1_epoch": 285}
    config = load_config("yolox_s").override(stated)
    choices = Recipe(config, lambda key: False, 100, Machine()).choices()
    assert [choices[key] for key in stated] == [60, 57, 57]


def test_deim_keeps_its_flat_learning_rate(data):
    assert fitted(data, config="deim_n").LearningRate.schedulers[0].flat_epochs == "50%"


@pytest.mark.parametrize(
    ("name", "key"),
    [("ppyoloe_seg_s", "PPYOLOEInsHead.legacy_targets"), ("gflv2_r50", "GFLHead.legacy_scores")],
)
def test_the_recipe_turns_off_paddledetections_faults(name, key):
    config = load_config(name).override({key: True})
    assert Recipe(config, lambda key: False, 100, Machine()).choices()[key] is False
