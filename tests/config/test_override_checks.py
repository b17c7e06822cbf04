"""An override has an effect or is refused, with the key that the user may have meant."""

import re

import pytest

from ppdet_lite import UserError
from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from ppdet_lite.engine import Trainer


@pytest.mark.parametrize(
    ("option", "meant"),
    [
        ("batch_size=2", "TrainReader.batch_size"),
        ("batchsize=2", "TrainReader.batch_size"),
        ("base_lr=0.01", "LearningRate.base_lr"),
        ("lr=0.01", "LearningRate.base_lr"),
        ("cache_mb=100", "TrainReader.cache_mb"),
        ("keep_top_k=5", "MultiClassNMS.keep_top_k"),
        ("weight_decay=0", "OptimizerBuilder.optimizer.weight_decay"),
        ("OptimizerBuilder.base_lr=0.01", "LearningRate.base_lr"),
        ("TrainReader.epoch=3", "epoch"),
    ],
)
def test_a_key_in_the_wrong_place_is_pointed_to_its_section(project, capsys, option, meant):
    assert main(["train", "-c", "picodet_xs_320", "-o", "pretrain_weights=", option]) == 2
    assert f"Did you mean '{meant}'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["use_ema=false", "ema_decay=0.9"], "ema_decay would have no effect"),
        (["amp_level=O2"], "Add --amp"),
        (["overlap_thresh=0.75"], "metric=VOC"),
        (["norm_type=gn"], "no component of this config reads it"),
        (["LearningRate=0.1"], "LearningRate must be a mapping"),
        (["eval_size=[48, 48]"], r"toy\.yml:\d+ states the target_size"),
        (["min_delta=0.1"], "Set patience"),
        (["keep_best_weight=false"], "always kept"),
        (["OptimizerBuilder.regularizer.factor=0.1"], "optimizer.weight_decay"),
        (["TrainReader.mosaic_epoch=2"], "add Mosaic"),
        (["TrainReader.transform_schedulers=[RandomCrop: {}]"], "RandomCrop is not among"),
        (["LinearWarmup.steps=9"], r"toy\.yml:\d+ states 'steps' too"),
    ],
)
def test_an_override_without_effect_is_refused(project, capsys, options, message):
    assert main(["train", *project.arguments(*options)]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not project.checkpoints()


@pytest.mark.parametrize(
    ("decay", "option", "message"),
    [
        ("CosineDecay: {max_epochs: 3}", "epoch=6", "near zero from epoch 3"),
        (
            "PiecewiseDecay: {milestones: [2], values: [0.2, 0.1]}",
            "LearningRate.base_lr=0.1",
            "base_lr would have no effect",
        ),
    ],
)
def test_an_override_that_the_lr_schedule_ignores_is_refused(project, decay, option, message):
    text = project.config_file.read_text()
    project.config_file.write_text(text.replace("{name: CosineDecay}", decay))
    with pytest.raises(UserError, match=message):
        project.train(option)


def test_a_file_may_state_keys_without_effect(project):
    with project.config_file.open("a") as file:
        file.write("amp_level: O2\nmap_type: integral\nLinearWarmup: {steps: 9}\n")
    assert project.train("epoch=1").step == 4


def test_an_override_of_a_derived_key_is_refused_unless_it_agrees(project):
    def model(channels):
        options = ["num_classes=80", f"LCPAN.in_channels={channels}"]
        return Trainer(load_config("picodet_s_320", options), "test").model

    with pytest.raises(UserError, match=r"-o LCPAN\.in_channels: .* is \[96, 192, 384\]"):
        model([1, 2, 3])
    assert model([96, 192, 384]).parameters()


def test_an_override_reaches_an_argument_of_an_injected_component(project):
    options = ["num_classes=2", "PicoHeadV2.nms.keep_top_k=5", "PicoDet.neck.out_channels=96"]
    nms = Trainer(load_config("picodet_xs_320", options), "test").model.head.nms
    assert (nms.keep_top_k, nms.score_threshold, nms.nms_threshold) == (5, 0.025, 0.6)


def test_an_unused_section_in_the_users_own_file_is_refused(project):
    file = project.root / "mine.yml"
    file.write_text("_BASE_: [picodet_s_320]\nMobileNetV3: {scale: 0.5}")
    with pytest.raises(UserError, match=r"mine\.yml:2: nothing .* uses the section 'MobileNetV3'"):
        Trainer(load_config(file))
    file.write_text("_BASE_: [picodet_s_320]\nLCNet: {scale: 0.5}")
    assert "LCNet" not in Trainer(load_config(file, ["PicoDet.backbone=MobileNetV3"])).cfg
