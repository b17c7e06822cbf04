"""Each mistake exits 2 before the first step, with its cause and no traceback."""

import re

import pytest

from ppdet_lite.cli import main
from tests.engine.launching import run


def error_of(capsys, project, command, *options, flags=()):
    assert main([command, *project.arguments(*options), *flags]) == 2
    printed = capsys.readouterr()
    assert "Epoch: [" not in printed.out
    return printed.err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("epochs=3", r"-o epochs: nothing reads the key 'epochs'. Did you mean 'epoch'\?"),
        ("TrainReader.batchsize=2", "Did you mean 'batch_size'"),
        ("TrainRaeder.batch_size=2", "Did you mean 'TrainReader'"),
        ("TrainDataset.allow_emtpy=true", "Did you mean 'allow_empty'"),
        ("architecture=PicoDett", "no component 'PicoDett'. Did you mean 'PicoDet'"),
        ("TrainReader.sample_transforms=[Decode: {}, RandomFlop: {}]", "mean 'RandomFlip'"),
        ("num_classes=80", r"num_classes is 80, but .*train\.json has 2 \(red, blue\)"),
        ("TrainReader.batch_size=17", "batch_size is 17, but .* only 16 images"),
        ("TrainDataset.anno_path=trian.json", r"trian\.json does not exist"),
        ("EvalDataset.anno_path=vall.json", r"vall\.json does not exist"),
        ("pretrain_weights=nowhere", "no weights file .*nowhere"),
        ("norm_type=syncbn", "norm_type must be bn or sync_bn"),
        ("callbacks=Fail", "callbacks must be a list"),
        ("eval_datasets={a: {name: Toy}}", "Toy is not a data set"),
        ("pruning={sparsity: 0.5, start_epoch: 2, end_epoch: 1}", "start_epoch is after"),
        ("epoch=many", "-o epoch: .*many"),
        ("best_metric=box_ap50", "Did you mean 'bbox_ap50'"),
        ("loss_weights.loss_bx=2", "Did you mean 'loss_box'"),
    ],
)
def test_a_bad_override_is_named(capsys, project, option, message):
    assert re.search(message, error_of(capsys, project, "train", option, flags=["--eval"]))
    assert not list(project.root.glob("output/*/*.pdparams"))


@pytest.mark.slow
def test_a_bad_key_in_a_file_is_named_with_its_line(project):
    lines = [*project.config_file.read_text().splitlines(), "use_emma: true"]
    project.config_file.write_text("\n".join(lines))
    finished = run(project.command("train"), project.root)
    assert finished.status == 2
    assert "Traceback" not in finished.output and finished.output.endswith(
        f"Error: {project.config_file}:{len(lines)}: nothing reads the key 'use_emma'. "
        "Did you mean 'use_ema'?\n"
    )


@pytest.mark.parametrize("command", ["eval", "export"])
def test_weights_that_are_missing_or_have_other_classes_are_refused(capsys, project, command):
    assert "There are no weights in" in error_of(capsys, project, command)
    assert "no weights file" in error_of(capsys, project, command, "weights=nowhere")
    project.train("epoch=1")
    capsys.readouterr()
    message = error_of(capsys, project, command, "num_classes=3")
    assert re.search(r"num_classes is 3, but .*model_final.pdparams has 2", message)


def test_missing_data_is_found_before_pretrained_weights_are_read(capsys, project):
    options = ("pretrain_weights=nowhere", "TrainDataset.anno_path=trian.json")
    assert "trian.json does not exist" in error_of(capsys, project, "train", *options)
    for name in "picodet_s_320", "ppyoloe_pose_s":
        assert main(["train", "-c", name, "--weights", "nowhere"]) == 2
        assert "add --data PATH" in capsys.readouterr().err


def test_an_unsupported_paddledetection_flag_is_refused_by_name(capsys, project):
    with pytest.raises(SystemExit, match="2"):
        main(["train", *project.arguments(), "--use_wandb", "true"])
    assert "--use_wandb is not supported" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--data=", "--data_format=yolo"])
def test_quantize_does_not_ignore_a_data_flag(capsys, flag):
    assert main(["quantize", "--model_dir", "model", "--image_dir", "images", flag]) == 2
    assert f"Error: {flag.partition('=')[0]} " in capsys.readouterr().err
