"""What must hold for every task with boxes. A new task adds a row to `TASKS`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import paddle
import pytest

import ppdet_lite
from ppdet_lite.batches import Losses, Predictions
from ppdet_lite.config import register
from ppdet_lite.runtime import Slicing
from ppdet_lite.tasks import InstanceSegmentation, PoseEstimation, RotatedDetection, Task
from ppdet_lite.transforms import Context, read_image
from ppdet_lite.transforms.geometric import RandomFlip
from tests.engine import toy
from tests.engine.project import same_weights
from tests.keypoints.figures import SKELETON
from tests.tasks.plugins import use_architecture
from tests.tasks.weighing import Weighing

TASKS = {
    Task: "Toy",
    InstanceSegmentation: "ToyWithMasks",
    RotatedDetection: "ToyWithCorners",
    PoseEstimation: "ToyWithKeypoints",
    Weighing: "Scales",
}
"""Each task, and a toy detector for it."""


@register
class ToyWithMasks(toy.Toy):
    """Each mask is the part of the picture that is reddest or bluest."""

    task = InstanceSegmentation()

    def loss(self, batch):
        assert tuple(map(len, batch.targets.extra["masks"])) == batch.targets.counts
        return Losses(super().loss(batch).terms)

    def predict(self, images):
        found = toy.Toy.predict(self, images)
        masks = (images.image[:, 0] - images.image[:, 2]).abs() > 1.5
        return Predictions(found.rows, found.counts, {"masks": masks})


@register
class ToyWithCorners(toy.Toy):
    """Each rotated box joins the middles of the upright one's sides."""

    task = RotatedDetection()

    def loss(self, batch):
        assert batch.targets.extra["corners"].shape == [*batch.targets.valid.shape, 5]
        return Losses(super().loss(batch).terms)

    def predict(self, images):
        found = toy.Toy.predict(self, images)
        x1, y1, x2, y2 = found.rows[:, 2:].unbind(1)
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        corners = paddle.stack([x, y1, x2, y, x, y2, x1, y], axis=1).reshape([-1, 4, 2])
        return Predictions(found.rows, found.counts, {"corners": corners})


@pytest.fixture(params=TASKS, ids=lambda task: task.__name__)
def task(request, project):
    toy.write_split(project.data, "train", 16, empty=range(4, 12))
    use_architecture(project, TASKS[request.param])
    return PoseEstimation(SKELETON) if request.param is PoseEstimation else request.param()


def test_every_built_in_task_has_a_row():
    built_in = {one for one in Task.__subclasses__() if one.__module__.startswith("ppdet_lite.")}
    assert {one for one in built_in if one.has_boxes} <= TASKS.keys()


def test_gradients_are_finite_on_batches_with_and_without_objects(task, project):
    state = project.train("epoch=1", "log_iter=1", "TrainReader.shuffle=false")
    assert (state.step, state.skipped_steps) == (4, 0)
    assert all(np.isfinite(row["grad_norm"]) for row in project.rows("train"))


@pytest.mark.slow
def test_a_resume_is_exact(task, project):
    project.train("epoch=2", run="unbroken")
    project.interrupt(3, "epoch=2")
    project.train("epoch=2", resume="auto")
    assert same_weights(project.weights(), project.weights(run="unbroken"))


def test_flipping_twice_restores_the_labels(task, project):
    sample = project.trainer().dataset.with_columns(task.columns)[0]
    sample = replace(sample, image=read_image(sample.path))
    once = RandomFlip(prob=1)(sample, Context())
    twice = RandomFlip(prob=1)(once, Context())
    assert not np.array_equal(once.objects.boxes, sample.objects.boxes)
    np.testing.assert_array_equal(twice.objects.boxes, sample.objects.boxes)
    assert twice.objects.extra.keys() == task.columns.keys()
    for name, column in sample.objects.extra.items():
        restored = twice.objects.extra[name]
        assert restored.to_json() == column.to_json() or np.allclose(restored.values, column.values)


def test_columns_reach_results_files_pictures_and_tiles(task, project):
    trainer = project.trainer("output_eval=.", mode="eval")
    assert task.best_metric in trainer.evaluate().values
    for name in task.record_keys():
        assert len(json.loads(Path(name).read_text())) == 7

    image = np.tile(read_image(project.data / "val_0.png"), (1, 2, 1))
    result = trainer.predictor(Slicing((32, 32), (0, 0), "concat"))(image)
    assert {name: len(one) for name, one in result.extra.items()} == dict.fromkeys(task.columns, 2)
    keys = {column.key or name for name, column in task.columns.items()}
    assert all(keys < record.keys() for record in result.to_coco())
    assert (result.draw(0) != image).any()
    assert (result.draw(1) == image).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "format", ["paddle", pytest.param("onnx", marks=pytest.mark.needs("paddle3"))]
)
def test_an_export_predicts_and_scores_as_the_live_model(task, project, format):
    live = ppdet_lite.load(project.config_file)
    live.train(epoch=2)
    exported = ppdet_lite.load(live.export(format=format))
    one, other = (model.predict(project.data / "val_0.png", 0) for model in (live, exported))
    np.testing.assert_allclose(one.to_numpy(), other.to_numpy(), atol=1e-3)
    assert one.extra.keys() == other.extra.keys() == task.columns.keys()
    for name, values in one.extra.items():
        assert values.any()
        np.testing.assert_allclose(values.astype(float), other.extra[name], atol=1e-3)
    scores = [model.evaluate(project.data).values for model in (live, exported)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
