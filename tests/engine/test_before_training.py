"""The errors and warnings that come before the first step."""

import pytest

import ppdet_lite
from ppdet_lite.cli import main

no_gpu = pytest.mark.needs("no_gpu")


def train_picodet(project, *options, flags=()):
    data = [
        f"{section}={{name: COCODataSet, dataset_dir: data, image_dir: ., anno_path: {split}.json}}"
        for section, split in (("TrainDataset", "train"), ("EvalDataset", "val"))
    ]
    small = ["pretrain_weights=", "epoch=1", "num_classes=2", "TrainReader.batch_size=16"]
    small += ["worker_num=0", "TrainReader.batch_transforms=[NormalizeImage: {}, Permute: {}]"]
    small += ["TrainReader.sample_transforms=[Decode: {}, Resize: {target_size: 64}]"]
    return main(["train", "-c", "picodet_xs_320", *flags, "-o", *data, *small, *options])


@no_gpu
@pytest.mark.parametrize("command", ["train", "eval"])
def test_a_gpu_asked_for_on_the_command_line_is_refused_without_one(project, capsys, command):
    project.train("epoch=1", run="first")
    weights = [f"weights={project.folder('first') / 'model_final'}"] * (command == "eval")
    assert main([command, *project.arguments("use_gpu=true", *weights)]) == 2
    assert "use_gpu=false" in capsys.readouterr().err and not project.checkpoints()


@no_gpu
def test_a_gpu_asked_for_in_a_call_is_refused_without_one(project):
    with pytest.raises(ppdet_lite.UserError, match="use_gpu"):
        ppdet_lite.load(project.config_file, use_gpu=True).train()
    with pytest.raises(ppdet_lite.UserError, match="use_gpu"):
        ppdet_lite.load(project.config_file).train(use_gpu=True)


@no_gpu
def test_a_files_use_gpu_falls_back_on_the_cpu_with_one_line(project):
    project.config_file.write_text(project.config_file.read_text() + "use_gpu: true\n")
    assert main(["train", *project.arguments("epoch=1"), "--amp"]) == 0
    assert project.log().count("finds no GPU") == 1


@pytest.mark.parametrize("flags", [["--eval"], []], ids=str)
def test_an_eval_size_that_the_model_cannot_take_is_refused_first(project, capsys, flags):
    assert train_picodet(project, "eval_size=[100,100]", flags=flags) == 2
    output = capsys.readouterr()
    assert "eval_size" in output.err and "Epoch: [0]" not in output.out


def test_such_an_eval_size_in_a_users_file_is_refused_too(project, capsys):
    file = project.root / "mine.yml"
    file.write_text("_BASE_: [picodet_xs_320]\neval_size: [100, 100]\n")
    options = ["pretrain_weights=", "epoch=1", "worker_num=0", f"save_dir={project.root / 'runs'}"]
    assert main(["train", "-c", str(file), "--data", str(project.data), "-o", *options]) == 2
    assert "eval_size" in capsys.readouterr().err


@pytest.mark.parametrize(("size", "warns"), [(16, True), (64, False), (128, True)])
def test_an_evaluation_size_far_from_the_training_sizes_is_named(project, size, warns):
    steps = "[Decode: {}, Resize: {}, NormalizeImage: {}, Permute: {}]"
    options = (f"EvalReader.sample_transforms={steps}", f"eval_size=[{size},{size}]", "epoch=1")
    project.train(*options, validate=True)
    before_first_step = project.log().partition("Epoch: [0]")[0]
    assert ("32 to 48" in before_first_step and "eval_size" in before_first_step) == warns
