"""Pixels are normalised as the weights expect, from the first step to the export."""

import json

import pytest
import yaml
from paddle import nn

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.cli import main
from ppdet_lite.config import register
from ppdet_lite.errors import WeightsError
from tests.engine.project import Project
from tests.engine.toy import COLOURS, Toy
from tests.weights.test_hub import first_stages_of_timms_resnet18, write_detr, write_model

MODEL = (
    *("architecture=ToyOnResNet", "ResNet={depth: 18, num_stages: 1, return_idx: 0}"),
    "TrainReader.sample_transforms=[Decode: {}]",
    "TrainReader.batch_transforms=[NormalizeImage: {norm_type: none}, Permute: {}]",
)
STATED = {"mean": [0.5] * 3, "std": [0.25] * 3}
reddest = set()


class PooledFirstLevel(nn.Layer):
    def forward(self, levels):
        return nn.functional.adaptive_avg_pool2d(levels[0], 4).flatten(1).tanh()


@register
class ToyOnResNet(Toy):
    """Records the largest red value of each batch."""

    __inject__ = ("resnet",)

    def __init__(self, num_classes: int = 2, resnet: object = "ResNet"):
        super().__init__(num_classes, plain=True, width=64)
        self.backbone = nn.Sequential(resnet, PooledFirstLevel())

    def loss(self, batch):
        reddest.add(round(float(batch.images.image[:, 0].max()), 2))
        return super().loss(batch)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reddest.clear()
    return Project(tmp_path)


def timm_model(project, **stated):
    description = {"architecture": "resnet18", "pretrained_cfg": stated}
    return write_model(project.root / "timm", first_stages_of_timms_resnet18(), description)


def normalized_red(mean, std):
    return round((COLOURS["red"][0] / 255 - mean) / std, 2)


@pytest.mark.slow
def test_the_weights_mean_and_std_apply_to_training_resuming_and_export(project):
    arguments = project.arguments(*MODEL, f"pretrain_weights={timm_model(project, **STATED)}")
    assert main(["train", *arguments, "epoch=1"]) == 0
    assert main(["train", *arguments, "epoch=2", "-r", "auto"]) == 0
    again = project.arguments(*MODEL, f"pretrain_weights={project.folder()}/model_final", run="b")
    assert main(["train", *again, "epoch=1"]) == 0
    assert max(reddest) == normalized_red(0.5, 0.25)
    assert round(COLOURS["red"][0] / 255, 2) not in reddest

    assert main(["export", *project.arguments(*MODEL), "--output_dir", "exported"]) == 0
    manifest = yaml.safe_load((project.root / "exported/toy/infer_cfg.yml").read_text())
    [step] = [one for one in manifest["Preprocess"] if one["type"] == "NormalizeImage"]
    assert {key: step[key] for key in STATED} == STATED


def test_mean_and_std_default_to_imagenets(project):
    source = f"pretrain_weights={timm_model(project)}"
    assert main(["train", *project.arguments(*MODEL, source, "epoch=1")]) == 0
    assert max(reddest) == normalized_red(0.485, 0.229)


def test_mean_and_std_are_read_from_the_preprocessor_config(tmp_path):
    write_detr(tmp_path, 3)
    stated = {"image_mean": STATED["mean"], "image_std": STATED["std"]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(stated))
    assert read_weights(tmp_path).normalization.items() >= STATED.items()


@pytest.mark.parametrize(
    ("stated", "options", "words"),
    [
        ({"std": [0, 1, 1]}, [], "usable mean and deviation"),
        ({"mean": [0.5] * 4}, [], "usable mean and deviation"),
        (STATED, ["TrainReader.batch_transforms=[Permute: {}]"], "Put that in TrainReader"),
    ],
)
def test_an_unusable_normalization_is_refused(project, stated, options, words):
    with pytest.raises(WeightsError, match=words):
        project.trainer(*MODEL, *options).load_weights(timm_model(project, **stated))
