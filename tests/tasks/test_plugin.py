"""One file outside the package adds a task and an objective, which every command then serves."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ppdet_lite.cli import main
from tests.engine.project import ROOT
from tests.images.commands import edit_labels
from tests.tasks import weighing  # noqa: F401  Registers its classes.
from tests.tasks.plugins import KILOS, PLUGIN, use_architecture


def command(words, status=0):
    script = f"import sys; sys.path.append({str(ROOT)!r}); import ppdet_lite.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, *words.split()], capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.slow
def test_it_trains_evaluates_exports_and_predicts(project):
    shutil.copy(PLUGIN, "my_plugin.py")
    use_architecture(project, "Scales")
    mine = "--import my_plugin.py"

    options = "objective=PredictBrightness epoch=20 snapshot_epoch=5 LearningRate.base_lr=0.03"
    command(f"train {mine} -c toy.yml --data data --eval -o {options}")
    assert {"loss_kilos", "loss_brightness"} <= project.rows("train")[0].keys()
    error = min(row["kilos_error"] for row in project.rows("eval"))
    assert error < 0.3
    assert not any("probe" in name for name in project.weights())

    command(f"export {mine} -o weights=output/toy/best_model --format onnx")
    for model in ("-o weights=output/toy/best_model", "--model_dir output_inference/toy"):
        printed = command(f"eval {mine} {model} --data data").partition("kilos_error = ")[2]
        assert float(printed.split()[0]) == pytest.approx(error, abs=1e-3)

    predict = "predict --model_dir output_inference/toy --image_file data/val_1.png --save_results"
    command(f"{predict} {mine}")
    [record] = json.loads(Path("output/bbox.json").read_text())
    assert record["kilos"] == pytest.approx(KILOS["blue"], abs=0.6)
    assert "names the task 'Weighing'" in command(predict, status=2)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda all: [one.pop("kilos") for one in all], "learns kilos, but no object"),
        (lambda all: all[3].pop("kilos"), "kilos"),
        (lambda all: all[3].update(kilos="heavy"), "must be a number"),
    ],
)
def test_labels_without_the_column_are_refused(project, capsys, edit, complaint):
    use_architecture(project, "Scales")
    edit_labels(project.data / "train.json", lambda labels: edit(labels["annotations"]))
    assert main(["train", "-c", "toy.yml"]) == 2
    said = capsys.readouterr().err
    assert complaint in said and "train.json" in said
    assert not project.checkpoints()
