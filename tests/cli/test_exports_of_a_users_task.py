"""Each command that opens an export loads a user's Task from `--import`, without Paddle."""

import re
from pathlib import Path

import pytest

from ppdet_lite.cli import main
from tests.runtime.commands import start
from tests.runtime.patches import write_export, write_pictures

TASK = """\
from ppdet_lite.config import register
from ppdet_lite.metrics import Scores
from ppdet_lite.tasks import Task


class Count:
    def score(self, dataset, detections):
        return Scores({"count": float(sum(map(len, detections)))})


@register
class Counting(Task):
    best_metric = "count"

    def metrics(self, settings):
        return [*super().metrics(settings), Count()]
"""
DATA = "--data data --split all"


@pytest.fixture(autouse=True)
def _export_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manifest = write_export(tmp_path / "model") / "infer_cfg.yml"
    manifest.write_text(manifest.read_text() + "task: Counting\n")
    Path("counting.py").write_text(TASK)
    for image in write_pictures(Path("data"), 3):
        image.with_suffix(".txt").write_text("0 0.5 0.5 0.25 0.25\n")
    Path("data/classes.txt").write_text("red\ngreen\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("predict --image_dir data", "Images: 3,"),
        (f"eval {DATA} -o eval_report=false", "count = 3"),
        ("quantize --image_dir data", r"count +ms per image"),
        (f"quantize {DATA}", r"float32 +3.0000 .*\nINT8 +3.0000 "),
    ],
)
def test_the_task_is_imported_and_paddle_is_not(command, expected):
    prelude = "import atexit; atexit.register(lambda: print('paddle' in sys.modules))"
    flags = "--model_dir", "model", "--import", "counting.py"
    process = start(*command.split(), *flags, prelude=prelude)
    printed, errors = process.communicate()
    assert process.returncode == 0, errors
    assert re.search(expected, printed) and printed.endswith("False\n")


def test_without_the_import_the_error_names_the_flag(capsys):
    assert main(["predict", "--model_dir", "model", "--image_dir", "data"]) == 2
    assert "--import" in capsys.readouterr().err
