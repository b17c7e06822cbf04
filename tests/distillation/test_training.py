"""A run with a teacher: what it stores, how it resumes, and what it refuses."""

import shutil

import pytest

from ppdet_lite import load
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.checkpoint.format import read_checkpoint
from ppdet_lite.cli import main
from ppdet_lite.compat.slim import build_slim_model
from ppdet_lite.datasets.evaluation_sets import labelled_sets
from ppdet_lite.errors import CheckpointError, ConfigError, DataError
from ppdet_lite.weights import model_arrays
from tests.engine import toy
from tests.engine.launching import on_two_ranks
from tests.engine.project import Project, same_weights
from tests.zoo import families  # noqa: F401  Registers PatchBackbone.

pytestmark = pytest.mark.slow

MODEL = """
PPYOLOE: {backbone: PatchBackbone}
CustomCSPPAN: {out_channels: [16, 16, 16], block_num: 1}
PPYOLOEHead: {reg_max: 4, static_assigner_epoch: 1}
"""
WIDER = "CustomCSPPAN.out_channels=[24,24,24]"


def new_project(root):
    project = Project(root)
    text = project.config_file.read_text().replace("[32, 48]", "[32, 64]")
    text = text.replace("Toy\nToy: {}", "PPYOLOE").replace("epoch: 3", "epoch: 2")
    project.config_file.write_text(text + MODEL)
    return project


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("teacher"))
    project.train(WIDER)
    return project.folder()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return new_project(tmp_path)


def test_nothing_of_the_teacher_is_kept_and_a_resume_is_exact(project, teacher):
    model = load(project.config_file)
    weights = read_weights(model.train(teacher=teacher, save_dir="whole", validate=False))
    assert project.rows("train", run="whole")[-1]["loss_distill_box"] > 0
    assert weights.arrays.keys() == model_arrays(project.trainer().model).keys()
    assert "teacher" not in weights.config
    optimized = read_checkpoint(project.folder("whole") / "model_final").state["optimizer"]
    others = {key.partition("/")[0] for key in optimized if "/" in key} - weights.arrays.keys()
    assert len(others) == 6 and all(".adapter." in name for name in others)

    project.interrupt(3, f"teacher={teacher}")
    with pytest.raises(CheckpointError, match="not the teacher that the run was started with"):
        project.train(f"teacher={teacher / '0.pdparams'}", resume="auto")
    with pytest.raises(CheckpointError, match="was trained with a teacher"):
        project.train("teacher=null", resume="auto")
    project.train(resume="auto")
    assert same_weights(project.weights(), project.weights(run="whole"))


def test_the_teachers_training_images_are_not_scored(project, teacher):
    toy.write_split(project.data, "other", 8)
    own = ["TrainDataset.anno_path=other.json", "epoch=1", f"teacher={teacher}"]
    with pytest.raises(DataError, match=r"trained on all the images.*its teacher"):
        project.train(*own, "EvalDataset.anno_path=train.json", validate=True)
    for name in "train_0.png", "train_1.png":
        shutil.copy(project.data / name, project.data / name.replace("train", "val"))
    project.train(*own)
    student = project.trainer(mode="eval")
    student.load_weights(project.folder())
    assert len(labelled_sets(student.cfg, student.predictor(reader="EvalReader").history)[""]) == 5


def test_every_command_takes_a_slim_config(project, teacher):
    slim = project.root / "slim.yml"
    slim.write_text(
        "slim: Distill\nslim_method: PPYOLOEDistill\ndistill_loss: DistillPPYOLOELoss\n"
        f"DistillPPYOLOELoss: {{student_width_mult: 0.5}}\npretrain_weights: {teacher}\n"
    )
    flags = [*project.arguments("for_distill=true"), "--slim_config", str(slim)]
    image = next(project.data.rglob("*.*g"))
    for command in ["train"], ["eval"], ["infer", "--infer_img", str(image)]:
        assert main([*command, *flags]) == 0
    row = project.rows("train")[-1]
    assert row["logits_loss"] > 0 and row["feat_loss"] > 0


def test_other_slim_configs_are_refused_by_name(project, capsys):
    (project.root / "prune.yml").write_text("slim: Pruner")
    for command in "train", "eval", "export":
        assert main([command, *project.arguments(), "--slim_config", "prune.yml"]) != 0
        assert "'slim: Pruner' is not supported" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="'slim: Pruner' is not supported"):
        build_slim_model({}, "prune.yml", mode="eval")


def test_a_teacher_that_does_not_fit_is_refused_before_the_run_starts(project, teacher):
    with pytest.raises(ConfigError, match="this run would replace it"):
        project.train(f"teacher={teacher}", f"save_dir={teacher.parent}", overwrite=True)
    labels = project.data / "train.json"
    labels.write_text(labels.read_text().replace('"name": "', '"name": "new '))
    with pytest.raises(ConfigError, match=r"classes differ: .* has 2 \(.*data has 2 \(new "):
        project.train(f"teacher={teacher}")
    assert not project.folder().exists()


def test_two_ranks_resume_exactly(project, teacher):
    def train(name, *flags):
        command = project.command("train", "TrainReader.batch_size=4", run=name)
        command += ["--import", "tests.zoo.families", "--teacher", str(teacher), *flags]
        finished = on_two_ranks(command, project.root)
        assert finished.status == 0, finished.ending
        return project.weights(run=name)

    whole = train("whole")
    assert same_weights(whole, train("resumed", "-r", str(project.folder("whole") / "0")))
