"""An error in a user's transform names the transform and the image."""

from dataclasses import replace

import pytest

from ppdet_lite.config import register
from ppdet_lite.errors import DataError
from tests.images.commands import run


def is_third(sample):
    return sample.path.stem.endswith("_3")


@register
class DividesByZero:
    def __call__(self, sample, context):
        return 1 / 0 if is_third(sample) else sample


@register
class DividesBatchByZero:
    def __call__(self, samples, context):
        return 1 / 0 if any(map(is_third, samples)) else samples


@register
class RefusesImage:
    def __call__(self, sample, context):
        if is_third(sample):
            raise DataError("No such light.")
        return sample


@register
class LosesLabels:
    def __call__(self, sample, context):
        return replace(sample, objects=replace(sample.objects, labels=sample.objects.labels[:0]))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("reader", "image"), [("TrainReader", "train_3"), ("EvalReader", "val_3")])
@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ("sample_transforms=[DividesByZero: {}]", "DividesByZero"),
        ("batch_transforms=[DividesBatchByZero: {}]", "DividesBatchByZero"),
        (
            "sample_transforms=[RandomSelect: "
            "{transforms1: [DividesByZero: {}], transforms2: [], p: 1}]",
            "DividesByZero",
        ),
    ],
)
def test_in_training_and_evaluation(project, steps, name, reader, image, workers):
    with pytest.raises(RuntimeError) as raised:
        run(project, "train", f"{reader}.{steps}", f"worker_num={workers}", flags=["--eval"])
    first_line = str(raised.value).splitlines()[0]
    assert all(word in first_line for word in ("ZeroDivisionError", name, f"{image}.png"))


def test_in_prediction(project):
    project.train("epoch=1")
    trainer = project.trainer("TestReader.sample_transforms=[DividesByZero: {}]", mode="test")
    trainer.load_weights(project.folder() / "model_final")
    with pytest.raises(RuntimeError, match=r"DividesByZero.*val_3\.png") as raised:
        list(trainer.predictor().predict(sorted(project.data.glob("val_*.png"))))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("name", "problem"), [("RefusesImage", "No such light."), ("LosesLabels", "Objects.select")]
)
def test_a_user_error_or_a_wrong_result_is_one_message(project, capsys, name, problem):
    steps = f"EvalReader.sample_transforms=[{name}: {{}}]"
    assert run(project, "train", "epoch=1", steps, flags=["--eval"]) == 2
    message = capsys.readouterr().err
    assert problem in message and f"transform {name}" in message and "val_" in message
