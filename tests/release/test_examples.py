"""Each page's commands, configs and programs run, from top to bottom.

Small models stand in for the bundled ones (users_files.py). not_run.py lists the exceptions.
"""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import ppdet_lite
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.cli import main
from ppdet_lite.config import loading
from tests.engine.project import ROOT
from tests.images.commands import edit_labels
from tests.needs import require
from tests.release import not_run
from tests.release.manual import PAGES, examples, name_of, write_files
from tests.release.users_files import write_stand_ins, write_users_files

pytestmark = [pytest.mark.slow, pytest.mark.needs("paddle3")]


def exist(*patterns):
    return all(any(Path().glob(pattern)) for pattern in patterns)


def logged(run, kind="train"):
    rows = map(json.loads, Path("output", run, "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if row["kind"] == kind][-1]


def classes(run):
    return ppdet_lite.load(f"output/{run}").names


OUTCOMES = {
    "README.md": lambda _: exist("output/photo.jpg", "output_inference/*/model.onnx"),
    "deploy/README.md": lambda _: exist("output/new_0.png"),
    "docs/configuration.md": lambda page: "small.yml:3" in page.printed,
    "docs/data.md": lambda _: (
        classes("streets") == ["vehicle", "person"]
        and "cats/bbox_ap" in logged("pets", "eval")
        and exist("output/my_data_samples.jpg", "my_data_cvat/annotations.xml")
    ),
    "docs/deployment.md": lambda _: exist("boxes.jpg", "output_inference/*_int8/model.onnx"),
    "docs/evaluation.md": lambda _: exist("bbox.json", "scored/bbox.json", "output/compare.html"),
    "docs/extending.md": lambda page: (
        "per_image" in page.printed
        and "backbone.levels.0.weight" in read_weights("output/picodet_l_320/best_model").arrays
        and logged("picodet_xs_320")["loss_distill"] > 0
    ),
    "docs/improving.md": lambda _: exist(
        "output/my_data_labels.html", "output/to_label.txt", "output/labelme/*.json"
    ),
    "docs/installation.md": lambda _: exist("output/new_0.png"),
    "docs/models.md": lambda page: "yolox_s" in page.printed,
    "docs/paddledetection.md": lambda _: exist("runs/my/best_model.*", "for_paddlex/inference.*"),
    "docs/prediction.md": lambda _: exist("output/street.mp4", "output/bbox.json"),
    "docs/python.md": lambda page: page.state.step == 4 and page.report.loaded,
    "docs/serving.md": lambda page: '"detections":' in page.printed and page.reply.get_response(),
    "docs/tasks.md": lambda _: (
        "mask_ap" in logged("ppyoloe_seg_s", "eval")
        and "keypoint_ap" in logged("ppyoloe_pose_s", "eval")
        and "top1" in logged("lcnet_probe", "eval")
        and exist("output/street.jpg", "bbox.json")
    ),
    "docs/tracking.md": lambda page: "HOTA" in page.printed and exist("yard/counts.json"),
    "docs/training.md": lambda _: (
        classes("third") == ["person", "bus"]
        and logged("picodet_xs_320")["loss_distill_feat"] > 0
        and exist("output/watched/vdlrecords*")
    ),
    "docs/ultralytics.md": lambda page: page.r.names[0] in Path("boxes.csv").read_text(),
}
"""What each page must leave. `page` has its variables, and what it has `printed`."""

EARLIER_WORK = {
    "docs/evaluation.md": ["output", "output_inference"],
    "docs/deployment.md": ["output", "model.onnx"],
    "docs/improving.md": ["output"],
    "docs/installation.md": ["model.onnx"],
    "docs/prediction.md": ["output", "output_inference"],
    "docs/serving.md": ["output_inference"],
    "docs/tasks.md": ["output"],
    "docs/tracking.md": ["output", "output_inference"],
    "deploy/README.md": ["output"],
}
"""These pages go on from a trained picodet_s_320, or its export."""


def to_run(page):
    return [one for one in examples(page) if not not_run.reason(page, one)]


def shortened(code):
    """With runs of one epoch, on small images."""
    return re.sub(r"(?<=\bepochs[= ])\d+", "1", code).replace("416", "64")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """The folders `files`, which every page gets, and `work`, with a run and its export."""
    root = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        configs = write_stand_ins(root)
        patch.setattr(loading, "bundled_configs", lambda: configs)
        (root / "files").mkdir()
        patch.chdir(root / "files")
        write_users_files()
        patch.chdir(shutil.copytree(root / "files", root / "work"))
        model = ppdet_lite.load("picodet_s_320")
        model.train("my_data", epochs=1)
        shutil.copy(model.export(format="onnx") / "model.onnx", ".")
        patch.chdir(ROOT)
        yield root


@pytest.fixture
def in_new_folder(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals / "files", tmp_path / "files"))
    monkeypatch.setattr(sys, "path", [*sys.path])  # which --import adds to
    monkeypatch.setenv("no_proxy", "*")
    yield
    sys.modules.pop("my_parts", None)


@contextmanager
def server(words):
    """Runs a command that was sent to the background, on a free port. Yields its address."""
    words = [sys.executable, "-m", "ppdet_lite", *words[1:]]
    words[words.index("--port") + 1] = "0"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, env=environment, **output) as process:
        try:
            addresses = (re.search(r"Listening on http://(\S+)", line) for line in process.stdout)
            yield next(filter(None, addresses))[1]
        finally:
            process.terminate()
    assert process.returncode == 0


def run_command(program, *words):
    if program == "ppdet-lite":
        assert main(words) == 0, words
    elif program == "python":
        with mock.patch("sys.argv", list(words)), pytest.raises(SystemExit) as end:
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
        assert end.value.code == 0, words
    else:
        assert program == "curl", f"Run {program} here, or say in not_run.py why not"
        print(subprocess.check_output([program, "--fail", *words], text=True))


def run_page(page):
    """Returns the variables of its programs."""
    write_files(page)
    variables, address = {}, None
    commands = " ".join(one.code for one in to_run(page) if one.language == "sh").split()
    with ExitStack() as servers:
        for example in to_run(page):
            code = shortened(example.code)
            if "localhost:8000" in code:
                code = code.replace("localhost:8000", address)
            if example.language == "sh" and code.endswith("&"):
                address = servers.enter_context(server(shlex.split(code)[:-1]))
            elif example.language == "sh":
                run_command(*shlex.split(code))
            elif example.language == "python" and not example.file_name:
                exec(code, variables)
            elif example.file_name not in commands:
                run_command("ppdet-lite", "train", "-c", example.file_name, "--epochs", "1")
    return variables


@pytest.mark.parametrize("page", [page for page in PAGES if to_run(page)], ids=name_of)
@pytest.mark.usefixtures("in_new_folder")
def test_a_pages_examples_run(page, originals, capsys):
    if page.stem == "tracking":
        require("trackeval")
    for name in EARLIER_WORK.get(name_of(page), ()):
        source = originals / "work" / name
        (shutil.copytree if source.is_dir() else shutil.copy)(source, name)
    variables = run_page(page)
    printed = capsys.readouterr().out
    assert OUTCOMES[name_of(page)](SimpleNamespace(**variables, printed=printed)), printed


@pytest.mark.usefixtures("in_new_folder")
def test_the_example_task_trains_evaluates_and_exports(capsys):
    def add_points(labels):
        for annotation in labels["annotations"]:
            annotation["point"] = annotation["bbox"][:2]

    write_files(ROOT / "docs/extending.md")
    for split in ("train", "val"):
        edit_labels(Path(f"my_data/{split}.json"), add_points)
    Path("my.yml").write_text(Path("my.yml").read_text().replace("Toy: {}\n", ""))
    options = ["architecture=OneBoxWithPoint", "callbacks=[GoodEnough: {ap50: 0}]"]
    assert main(["train", "--import=my_parts.py", "-c", "my.yml", "--eval", "-o", *options]) == 0
    assert "Stopping early: good enough" in capsys.readouterr().out
    assert logged("my")["loss_point"] > 0 and logged("my", "eval")["point_error"] > 0

    folder = ppdet_lite.load("output/my").export()
    flags = ["--image_file=photo.jpg", "--save_results", "--threshold=0"]
    assert main(["predict", "--import=my_parts.py", f"--model_dir={folder}", *flags]) == 0
    assert len(json.loads(Path("output/bbox.json").read_text())[0]["point"]) == 2
