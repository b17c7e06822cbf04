import io
import os
import pty
import struct
import subprocess
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c
from visualdl import LogReader

from ppdet_lite.checkpoint.curves import _panels
from ppdet_lite.columns import CORNERS, Corners
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.engine.callbacks.pictures import Pictures
from ppdet_lite.engine.events import Row
from ppdet_lite.tasks import InstanceSegmentation, RotatedDetection
from ppdet_lite.tasks.result import Result
from tests.engine import toy
from tests.engine.project import ROOT, At, same_weights
from tests.metrics.scenes import Scenes, found, scene
from tests.modeling.scenes import random_batch

DASHBOARDS = ("use_vdl=true", "use_tensorboard=true", "picture_iter=5")


def scalars_of_rows(rows):
    scalars = {}
    for row in rows:
        for name, value in row.items():
            if name not in ("kind", "step", "epoch"):
                tag = name if name.startswith("class_ap/") else f"{row['kind']}/{name}"
                scalars.setdefault(tag, []).append((row["step"], np.float32(value)))
    return scalars


def visualdl(folder, kind):
    [file] = folder.glob("vdlrecords.*")
    reader = LogReader(file_path=str(file))
    return {tag: reader.get_data(kind, tag) for tag in reader.get_tags().get(kind, ())}


def visualdl_scalars(folder):
    records = visualdl(folder, "scalar")
    return {tag: [(one.id, np.float32(one.value)) for one in records[tag]] for tag in records}


def tensorboard(folder):
    [path] = folder.glob("*.tfevents.*")
    file = io.BytesIO(path.read_bytes())
    while header := file.read(12):
        data = file.read(struct.unpack("<Q", header[:8])[0])
        checksums = struct.pack("<II", masked_crc32c(header[:8]), masked_crc32c(data))
        assert header[8:] + file.read(4) == checksums
        event = Event.FromString(data)
        yield from ((event.step, value) for value in event.summary.value)


@pytest.mark.slow
def test_the_dashboards_equal_the_metrics_file_across_resumes(project):
    project.interrupt(7, *DASHBOARDS, validate=True)
    project.interrupt(10, *DASHBOARDS, validate=True, resume=project.folder() / "0")
    project.train(*DASHBOARDS, validate=True, resume="auto")
    expected = scalars_of_rows(project.rows())
    assert [step for step, _ in expected["train/loss"]] == [1, 3, 5, 7, 9, 11]
    assert [step for step, _ in expected["class_ap/red"]] == [4, 8, 12]
    assert visualdl_scalars(project.folder()) == expected
    found = {}
    for step, value in tensorboard(project.folder()):
        if value.HasField("simple_value"):
            found.setdefault(value.tag, []).append((step, np.float32(value.simple_value)))
    assert found == expected


def test_a_dashboard_turned_on_at_a_resume_gets_the_earlier_metrics(project):
    project.interrupt(6)
    project.train("use_vdl=true", "vdl_log_dir=boards/mine", resume="auto")
    assert visualdl_scalars(project.root / "boards/mine") == scalars_of_rows(project.rows())


@pytest.mark.slow
def test_a_truncated_metrics_file_is_repaired(project):
    project.interrupt(6)
    path = project.folder() / "metrics.jsonl"
    path.write_bytes(path.read_bytes()[:-9])
    project.train(resume="auto")
    assert [row["step"] for row in project.rows()] == [1, 3, 7, 9, 11]


@pytest.mark.slow
def test_pictures_come_from_the_first_step_and_do_not_affect_training(project):
    project.train(*DASHBOARDS, validate=True)
    pictures = visualdl(project.folder(), "image")
    assert sorted(pictures) == ["eval/labels_and_predictions", "train/augmented"]
    for records in pictures.values():
        assert [one.id for one in records] == [1, 5, 10, 12]
    pairs = pictures["eval/labels_and_predictions"][-1].image.encoded_image_string
    red, _, blue = Image.open(io.BytesIO(pairs)).getpixel((200, 200))
    assert red > 200 and blue < 60
    assert sum(value.HasField("image") for _, value in tensorboard(project.folder())) == 8
    project.train(run="plain")
    assert same_weights(project.weights(), project.weights(run="plain"))


def test_predictions_are_drawn_by_the_models_task():
    dataset, image = Scenes([scene([[20, 20, 180, 80]], [0])]), np.zeros((100, 200, 3), np.uint8)
    left_half = encode_mask(np.ones((60, 80)), 100, 200, 20, 20)
    detections = found([[20, 20, 180, 80]], [0.9], [0], masks=[left_half])
    result = Result(detections, dataset.classes, None, image, InstanceSegmentation())
    pictures = Pictures(1, None, dataset)
    pictures.run = SimpleNamespace(model=None, ema=None, classes=dataset.classes)
    labels, predictions = pictures._draw_predictions(SimpleNamespace(predict=lambda *_: [result]))
    assert labels.shape == predictions.shape == (200, 400, 3)
    assert predictions[100, 180].any() and not predictions[100, 220].any()
    assert not labels[100, 180].any()


def test_labels_are_drawn_with_their_columns():
    diamond = Corners.of([[[32, 8], [56, 32], [32, 56], [8, 32]]])
    collated = paddle.to_tensor(Corners.collate([diamond], np.ones((1, 1), bool)))
    batch = random_batch((1,))
    images = batch.images._replace(image=batch.images.image * 0)
    batch = batch._replace(images=images, targets=batch.targets._replace(extra={CORNERS: collated}))
    pictures = Pictures(1, None, dataset := Scenes([scene([[8, 8, 56, 56]], [0])]))
    model = SimpleNamespace(task=RotatedDetection())
    pictures.run = SimpleNamespace(model=model, classes=dataset.classes)
    [tile] = pictures._draw_batch(batch)
    assert tile[275, 275].any() and not tile[320:, 320:].any()


def test_hyperparameters_and_odd_class_names_reach_visualdl(project, monkeypatch):
    monkeypatch.setattr(toy, "COLOURS", {"50% 猫": (230, 30, 30), '<b>&"': (30, 30, 230)})
    toy.write_project(project.root)
    project.train("use_vdl=true", "picture_iter=0", "epoch=1", validate=True)
    assert {"class_ap/50％ 猫", 'class_ap/<b>&"'} <= visualdl(project.folder(), "scalar").keys()
    assert not visualdl(project.folder(), "image")
    [[record]] = visualdl(project.folder(), "hyper_parameters").values()
    stated = {one.name: one.float_value for one in record.hparam.hparamInfos}
    assert stated["LearningRate/base_lr"] == pytest.approx(0.01)


@pytest.mark.slow
def test_the_curves_are_drawn_at_the_end(project):
    project.train("plot_results=true", "eval_loss=true", validate=True)
    pixels = np.array(Image.open(project.folder() / "results.png").convert("RGB"))
    assert pixels.shape == (560, 1440, 3) and pixels.std() > 10


def test_the_plot_shows_a_users_metrics_but_not_cocos_minor_ones():
    train = Row("train", 1, 0, dict.fromkeys(["loss", "loss_scale", "learning_rate", "ips"], 1))
    names = [
        "bbox_ap",
        "bbox_ar",
        "bbox_ap75",
        "misses",
        "night/misses",
        "night/class_ap/a",
        "loss",
    ]
    panels = _panels([train, Row("eval", 1, 0, dict.fromkeys(names, 1))], "bbox_ap75")
    assert list(panels) == ["bbox_ap", "bbox_ap75", "misses", "learning_rate", "loss"]
    assert list(panels["misses"]) == ["eval", "night"]
    panels = _panels([Row("eval", 1, 0, {f"n{i}": 1 for i in range(500)}), train], "n499")
    assert len(panels) == 32 and {"n499", "loss", "learning_rate"} < panels.keys()


def test_a_writer_that_cannot_write_warns_once_and_training_continues(project):
    def block(run, state):
        (run.folder / "metrics.jsonl").unlink()
        (run.folder / "metrics.jsonl").mkdir()

    assert project.train(callbacks=[At(2, block)]).step == 12
    assert project.log().count("Cannot write") == 1


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_the_text_log_the_lines(project):
    ours, theirs = pty.openpty()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(project.command("train"), stdout=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # noqa: PTH123
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 0
    assert b"Epoch 3/3" in shown and b"100%" in shown and b"batch_cost" not in shown
    assert "Epoch: [2] [2/4]" in project.log()
