"""`--epochs`, `--batch`, `--imgsz`, `--lr`, `--device`, `--weights` and `--name`."""

import pytest
import yaml

from benchmarks.upstream_configs import config_files
from ppdet_lite import UserError
from ppdet_lite.autoconfig.flags import apply_arguments
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.config import Workspace, bundled_configs, load_config, thaw
from ppdet_lite.config.checks import check_config
from ppdet_lite.engine import Trainer
from ppdet_lite.export.preprocess import Preprocess
from ppdet_lite.transforms.sizes import short_sides
from tests.engine.project import same_weights
from tests.jobs.commands import command, run
from tests.zoo.test_upstream_configs import UNSUPPORTED


def flagged(name, /, *overrides, **settings):
    return apply_arguments(load_config(name, overrides), settings)


def sides(config):
    """The short sides in training, and the size of an export's input if it has only one."""
    workspace = Workspace(check_config(Workspace(config)))
    trained = short_sides(workspace.create("TrainReader").pipeline)
    return trained, Preprocess(workspace).graph_inputs(["image"]).size


def test_imgsz_moves_training_evaluation_and_export():
    assert sides(flagged("picodet_s_320", imgsz=640)) == ([512, 576, 640, 704, 768], (640, 640))
    wide = flagged("picodet_s_320", imgsz=(160, 320))
    assert sides(wide)[1] == (160, 320)
    [resize, *_] = thaw(wide.TrainReader.batch_transforms)
    assert resize["BatchRandomResize"]["target_size"][::4] == [[128, 256], [192, 384]]


def test_imgsz_turns_off_the_mask_targets_that_are_right_at_one_size_only():
    key = "PPYOLOEInsHead.legacy_targets"
    unstated = load_config("ppyoloe_seg_s").without_at(key)
    assert apply_arguments(unstated, {"imgsz": 320}).value_at(key) is False
    assert flagged("ppyoloe_seg_s", f"{key}=true", imgsz=320).value_at(key) is True


def test_imgsz_limits_the_sides_of_a_model_that_keeps_the_ratio():
    config = flagged("faster_rcnn_r50", imgsz=500)
    assert sides(config) == ([400, 420, 440, 460, 480, 500], None)
    assert config.eval_size == (500, 500)
    assert sides(flagged("detr_r50", imgsz=[400, 666]))[0] == [240, 272, 304, 336, 368, 400]


def test_imgsz_is_rounded_aloud(caplog):
    assert flagged("ppyoloe_plus_s", imgsz="300x500").eval_size == (288, 512)
    assert "the height is 288 and the width 512" in caplog.text


def check_moved(config):
    trained, exported = sides(apply_arguments(config, {"imgsz": 256, "epochs": 3, "lr": 0.002}))
    assert exported in ((256, 256), None)
    assert 96 <= min(trained) <= 256 and 192 <= max(trained) <= 512


@pytest.mark.slow
def test_each_family_takes_the_flags():
    for name in {file.parent: name for name, file in bundled_configs().items()}.values():
        if not name.startswith("tinypose"):  # its crops have the size `trainsize`
            check_moved(load_config(name))


@pytest.mark.slow
def test_paddledetections_configs_take_the_flags(shared):
    for file in config_files(shared / "upstream-configs")[::4]:
        if file.stem not in UNSUPPORTED:
            check_moved(load_config(file))


def test_epochs_stretch_the_schedule_except_what_is_stated_with_them():
    schedule = "[PiecewiseDecay: {milestones: [8, 11]}, LinearWarmup: {epochs: 1}]"
    config = load_config(
        "yolov3_r34",
        ["epoch=12", f"LearningRate.schedulers={schedule}", "TrainReader.mixup_epoch=2"],
    )
    short = apply_arguments(config, {"epochs": 3})
    decay, warmup = thaw(short.LearningRate.schedulers)
    assert decay["PiecewiseDecay"]["milestones"] == [2, 2.75]
    assert warmup["LinearWarmup"]["epochs"] == 0.25
    assert short.TrainReader.mixup_epoch == 1
    stated = apply_arguments(config, {"epochs": 3, "TrainReader": {"mixup_epoch": 2}})
    assert stated.TrainReader.mixup_epoch == 2


def test_lr_is_not_scaled_and_groups_keep_their_ratio():
    groups = "[{params: [a], learning_rate: 0.00001}, {params: [b], learning_rate: 0.5}]"
    config = flagged("rtdetr_r18", f"OptimizerBuilder.optimizer.param_groups={groups}", lr=0.002)
    schedule = Workspace(config).create("LearningRate")(100, global_batch_size=64)
    assert max(map(schedule, range(5000))) == pytest.approx(0.002)
    rates = [group.learning_rate for group in config.OptimizerBuilder.optimizer.param_groups]
    assert rates == pytest.approx([0.0002, 0.5])


@pytest.mark.parametrize(
    ("device", "keys"), [("CPU", (False, None)), (0, (True, None)), ("cuda:2", (True, 2))]
)
def test_device(device, keys):
    config = flagged("picodet_s_320", "gpu_id=1", device=device)
    assert (config.use_gpu, config.get("gpu_id")) == keys


@pytest.mark.parametrize(
    "settings",
    [
        *({"epochs": value} for value in (0, 1.5, True)),
        *({"imgsz": value} for value in (8, "big", [1, 2, 3], 10**6)),
        *({"name": value} for value in ("", "..", "a/b", "a\\b")),
        *({"batch": -1}, {"lr": 0}, {"lr": float("nan")}, {"device": "mps"}, {"device": [0, 1]}),
    ],
)
def test_a_bad_value_is_refused(settings):
    with pytest.raises(UserError, match=f"the argument {next(iter(settings))}"):
        flagged("picodet_s_320", **settings)


@pytest.mark.parametrize(
    ("flag", "value", "key", "same", "other"),
    [
        ("--epochs", 3, "epoch", 3, 4),
        ("--batch", 2, "TrainReader.batch_size", 2, 4),
        ("--imgsz", 160, "eval_size", [160, 160], [320, 320]),
        ("--lr", 0.1, "LearningRate.base_lr", 0.1, 0.2),
        ("--device", "cpu", "use_gpu", False, True),
        ("--cpu_threads", 1, "compute_threads", 1, 2),
        ("--weights", "a", "weights", "a", "b"),
        ("--name", "a", "filename", "a", "b"),
    ],
)
def test_a_flag_that_contradicts_an_override_is_refused(flag, value, key, same, other, capsys):
    assert command("config", "-c", "picodet_s_320", flag, value, "-o", f"{key}={same}") == 0
    assert command("config", "-c", "picodet_s_320", flag, value, "-o", f"{key}={other}") == 2
    assert f"{flag}: this contradicts -o {key}" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_is_found_by_its_name_and_its_weights_remember_the_size(project, tmp_path):
    flags = ("--epochs", 1, "--batch", 2, "--imgsz", 96, "--lr", 0.002, "--device", "cpu")
    assert run(project, "train", *flags, "--name", "mine") == 0
    folder = project.root / "output" / "mine"
    trained = read_weights(folder / "model_final.pdparams").config
    assert (trained.epoch, trained.TrainReader.batch_size) == (1, 2)
    trainer = Trainer(load_config(project.config_file), "test")  # a file that states another size
    trainer.load_weights(folder)
    assert trainer.cfg.eval_size == (96, 96)
    where = ("--output_dir", tmp_path / "exports", "-o", f"save_dir={folder.parent}")
    assert command("export", "--name", "mine", *where) == 0
    manifest = yaml.safe_load((tmp_path / "exports/mine/infer_cfg.yml").read_text())
    assert manifest["Preprocess"][0]["target_size"] == [96, 96]
    scores = ("--output_eval", tmp_path / "scores")
    assert command("eval", "--weights", folder, "--imgsz", 64, "--batch", 3, *scores) == 0


@pytest.mark.slow
def test_a_resumed_run_keeps_its_size(project):
    assert run(project, "train", "--epochs", 3, "--imgsz", 64, run="whole") == 0
    whole = project.folder("whole")
    assert command("train", "-c", whole / "config.yml", "-r", whole / "0", "--name", "copy") == 0
    assert run(project, "train", "--epochs", 3, "-r", whole.with_name("copy") / "1") == 0
    assert read_weights(project.folder() / "model_final").config.eval_size == (64, 64)
    assert same_weights(project.weights(), project.weights(run="whole"))
