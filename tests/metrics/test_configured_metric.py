"""The key `metric: X` builds the user's registered class `XMetric`."""

import json
from pathlib import Path

import pytest

from ppdet_lite.cli import main
from ppdet_lite.core.workspace import register
from ppdet_lite.metrics import Scores
from tests.engine.project import Project
from tests.release.test_promises import FORMAT_1

WEIGHTS = f"weights={FORMAT_1 / 'step_6.pdparams'}"


@register
class ImageCountMetric:
    def __init__(self, scale: float = 1):
        self.scale = scale

    def score(self, dataset, detections):
        return Scores({"images": self.scale * len(dataset)})


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def add_to_config(project, text):
    """Return the number of the first added line."""
    lines = project.config_file.read_text().splitlines()
    lines = [line for line in lines if not line.startswith("metric:")]
    project.config_file.write_text("\n".join([*lines, text]))
    return len(lines) + 1


def image_count(project):
    return len(json.loads((project.data / "val.json").read_text())["images"])


def test_training_logs_it_and_may_choose_the_best_model_by_it(project):
    options = project.arguments("metric=ImageCount", "best_metric=images", "epoch=1")
    assert main(["train", *options, "--eval"]) == 0
    [row] = project.rows("eval")
    assert row["images"] == image_count(project) and "bbox_ap" not in row
    assert "best_model" in project.checkpoints()


@pytest.mark.parametrize("flags", [[], ["--model_dir", str(FORMAT_1 / "onnx")]])
def test_evaluation_builds_it_with_the_arguments_in_its_section(project, capsys, flags):
    add_to_config(project, "metric: ImageCount\nImageCountMetric: {scale: 10}")
    options = project.arguments("eval_report=true", *([] if flags else [WEIGHTS]))
    assert main(["eval", *options, *flags]) == 0
    output = capsys.readouterr().out
    assert f"images = {10 * image_count(project)}" in output
    assert "Average Precision" not in output and "WARNING" not in output
    assert "bbox_ap" in json.loads(Path("eval_report.json").read_text())["metrics"]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("metric: ImageCuont", "ImageCuontMetric"),
        ("ImageCountMetric: {scael: 2}\nmetric: ImageCount", "Did you mean 'scale'"),
    ],
)
def test_an_unknown_name_or_argument_is_refused_with_file_and_line(project, capsys, text, hint):
    line = add_to_config(project, text)
    assert main(["eval", *project.arguments(WEIGHTS)]) == 2
    error = capsys.readouterr().err
    assert f"{project.config_file.name}:{line}" in error and hint in error


def test_training_without_best_metric_is_refused_before_the_first_step(project, capsys):
    assert main(["train", *project.arguments("metric=ImageCount"), "--eval"]) == 2
    assert "Set best_metric" in capsys.readouterr().err
    assert not project.checkpoints()


def test_a_class_without_score_is_refused(project, capsys):
    register(type("ScorelessMetric", (), {"__module__": __name__}))
    assert main(["eval", *project.arguments("metric=Scoreless", WEIGHTS)]) == 2
    assert "score(dataset, detections)" in capsys.readouterr().err
