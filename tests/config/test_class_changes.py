"""A section for which a later file, an override or a call names another class."""

import json
import shutil

import pytest

import ppdet_lite
from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from ppdet_lite.core import workspace
from ppdet_lite.engine import Trainer
from tests.engine import toy


@pytest.fixture
def mine(project):
    def write(text, base="picodet_xs_320"):
        (project.root / "mine.yml").write_text(f"_BASE_: [{base}]\n{text}")
        return project.root / "mine.yml"

    return write


def test_a_file_may_name_a_data_folder_over_a_bundled_config(mine):
    file = mine("TrainDataset: {name: DataFolder, dataset_dir: data, split: train, repeat: 2}")
    dataset = Trainer(load_config(file)).dataset
    assert (len(dataset), dataset.repeat) == (16, 2)


@pytest.mark.parametrize("order", [1, -1])
def test_overrides_may_name_the_class_first_or_last(project, order):
    options = ["TrainDataset.name=DataFolder", "TrainDataset.dataset_dir=data"][::order]
    assert len(Trainer(load_config("picodet_xs_320", options)).dataset) == 16
    options = ["TrainDataset.name=DataFolder", "TrainDataset.image_dir=data"][::order]
    with pytest.raises(ppdet_lite.UserError, match="DataFolder has no key 'image_dir'"):
        Trainer(load_config("picodet_xs_320", options))


def test_a_name_replaces_a_tag(project, mine):
    file = mine("TrainDataset: !COCODataSet {dataset_dir: data, anno_path: val.json}")
    assert len(Trainer(load_config(file, ["TrainDataset.name=DataFolder"])).dataset) == 16
    (project.root / "top.yml").write_text(
        "_BASE_: [mine.yml]\nTrainDataset: {name: DataFolder, dataset_dir: data}"
    )
    assert len(Trainer(load_config("top.yml")).dataset) == 16


def test_a_program_may_change_the_name_in_place(project):
    cfg = workspace.load_config(project.config_file)
    cfg.EvalDataset.update(name="DataFolder", split="val")
    assert len(workspace.create("EvalDataset")) == 7


def test_the_stored_config_has_no_keys_of_the_old_class(project):
    model = ppdet_lite.load(project.config_file)
    weights = model.train(epoch=1, TrainDataset={"name": "DataFolder"})
    assert "anno_path" not in load_config(project.folder() / "config.yml")["TrainDataset"]
    assert ppdet_lite.load(weights).names == ["red", "blue"]


@pytest.mark.slow
def test_weights_trained_on_a_data_folder_are_scored_on_a_coco_data_set(project):
    weights = ppdet_lite.load(project.config_file).train("data", epoch=1)
    toy.write_split(project.root / "other", "night", 3)
    for paths in (
        "dataset_dir: other, anno_path: night.json",
        "anno_path: other/night.json, image_dir: other",
    ):
        section = f"EvalDataset={{name: COCODataSet, {paths}}}"
        assert main(["eval", "-o", f"weights={weights}", section, "--output_eval", "scores"]) == 0
        found = json.loads((project.root / "scores" / "bbox.json").read_text())
        assert {one["image_id"] for one in found} == {1, 2, 3}
        shutil.rmtree("scores")


def test_a_path_that_exists_in_the_old_datas_folder_and_here_is_refused(project, mine):
    shutil.copytree("data", project.root, dirs_exist_ok=True)
    file = mine("EvalDataset: {name: DataFolder, dataset_dir: data}")
    with pytest.raises(
        ppdet_lite.UserError, match=r"anno_path could mean .* State its dataset_dir"
    ):
        Trainer(load_config(file, ["EvalDataset={name: COCODataSet, anno_path: val.json}"]), "eval")


def test_a_new_dataset_dir_drops_the_old_classs_paths(mine):
    trainer = Trainer(load_config(mine("TrainDataset: {name: VOCDataSet, dataset_dir: voc}")))
    expected = {"name": "VOCDataSet", "dataset_dir": "voc", "allow_empty": True}
    assert trainer.cfg["TrainDataset"] == expected


def test_a_component_of_the_model_may_change_its_class(mine):
    @workspace.register
    class SmoothFocalLoss:
        def __init__(self, loss_weight=1):
            pass

    file = mine("PicoHeadV2: {loss_class: {name: SmoothFocalLoss}, loss_dfl: {name: GIoULoss}}")
    head = Trainer(load_config(file)).cfg["PicoHeadV2"]
    assert head["loss_class"] == {"name": "SmoothFocalLoss"}
    assert head["loss_dfl"] == {"name": "GIoULoss", "loss_weight": 0.5}


def test_the_optimizer_may_change_its_type(project):
    workspace.load_config("picodet_xs_320")
    workspace.merge_config({"OptimizerBuilder.optimizer.type": "AdamW"})
    assert workspace.create("OptimizerBuilder").optimizer.momentum is None
    workspace.merge_config({"OptimizerBuilder.optimizer.momentum": 0.9})
    with pytest.raises(ppdet_lite.UserError, match="AdamW has no key 'momentum'"):
        workspace.create("OptimizerBuilder")
