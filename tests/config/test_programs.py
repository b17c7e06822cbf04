"""The mutable config of `core.workspace`."""

import copy
import pickle

import numpy as np
import pytest

from ppdet_lite import UserError
from ppdet_lite.core.workspace import create, load_config, merge_config
from ppdet_lite.engine import Trainer


def test_a_bare_merge_config_changes_the_loaded_config(project):
    cfg = load_config(project.config_file)
    reader = cfg.TrainReader
    merge_config({"epoch": 1, "TrainReader": {"batch_size": 8}})
    assert (cfg.epoch, reader.batch_size) == (1, 8)
    assert Trainer(cfg).train().step == 2


def test_edits_in_place_take_effect_at_any_depth(project):
    cfg = load_config(project.config_file)
    cfg.epoch = np.int64(1)
    cfg.update(save_dir=project.root / "runs")
    cfg["TrainReader"]["batch_size"] = 8
    cfg.TrainReader["sample_transforms"][1]["RandomFlip"]["prob"] = 0.25
    cfg.pop("use_ema")
    assert isinstance(cfg, dict) and not hasattr(cfg, "use_ema")
    assert create("TrainReader").sample_transforms[1].prob == 0.25
    assert Trainer(cfg).train().step == 2
    assert project.checkpoints("runs") == ["model_final"]
    assert not list(project.folder("runs").glob("*.pdema"))


def test_an_edit_reaches_into_a_tagged_value(project):
    file = project.root / "tagged.yml"
    file.write_text("_BASE_: [toy.yml]\nLearningRate: {schedulers: [!LinearWarmup {steps: 9}]}")
    cfg = load_config(file)
    cfg.LearningRate.schedulers[0]["steps"] = 3
    assert create("LearningRate").warmup.steps == 3


@pytest.mark.parametrize(
    "copy_of",
    [
        lambda cfg: cfg.override({"log_iter": 5}),
        lambda cfg: cfg.copy(),
        copy.deepcopy,
        lambda cfg: pickle.loads(pickle.dumps(cfg)),
    ],
)
def test_editing_a_copy_leaves_the_original_unchanged(project, copy_of):
    cfg = load_config(project.config_file)
    other = copy_of(cfg)
    other.TrainReader.batch_size = 2
    assert (cfg.TrainReader.batch_size, cfg.log_iter, other.pretrain_weights) == (4, 2, None)
    assert Trainer(other).cfg.TrainReader.batch_size == 2


def test_a_misspelt_key_is_refused_by_name(project):
    cfg = load_config(project.config_file)
    cfg.TrainReader["batchsize"] = 2
    with pytest.raises(UserError, match=r"cfg\.TrainReader\.batchsize: .*'batch_size'"):
        Trainer(cfg)


@pytest.mark.parametrize("call", ["train", "evaluate", "export"])
def test_a_change_after_the_trainer_is_made_is_refused(project, call):
    trainer = Trainer(load_config(project.config_file))
    merge_config({"LearningRate": {"base_lr": 0.5}})
    with pytest.raises(UserError, match=r"LearningRate\.base_lr would have no effect"):
        getattr(trainer, call)()
    assert not project.folder().exists()
