"""Installing as a user does, and working outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ppdet_lite.datasets.shapes import draw_split
from tests.engine.project import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.needs("network")]
UV = [sys.executable, "-m", "uv", "--quiet"]
NO_COMPILER = {"CC": "/bin/false"}


def call(*command, cwd, status=0, variables=None):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    done = subprocess.run(
        command, cwd=cwd, env=environment | (variables or {}), capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The wheel is built from the sdist, and that from the files that git does not ignore."""
    folder = tmp_path_factory.mktemp("source")
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        call("git", *words, cwd=folder)
    call(*UV, "build", "--python", sys.executable, cwd=folder)
    [wheel], [sdist] = (list(folder.glob(f"dist/*.{end}")) for end in ("whl", "tar.gz"))
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{folder.as_uri()}"}


def install(folder, requirement, variables=None):
    call(*UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    call(*UV, "pip", "install", "--python", "venv", requirement, cwd=folder, variables=variables)
    return str(folder / "venv" / "bin" / "ppdet-lite")


def install_and_train(folder, source, kernels, variables=None):
    program = install(folder, f"ppdet-lite[cpu] @ {source}", variables)
    report = call(program, "doctor", cwd=folder)
    assert re.search(f"CPU kernels +{kernels}", report) and str(folder / "venv") in report

    for split in ("train", "val"):
        draw_split(folder / "output/demo/data", split, 8)
    short = ["epoch=1", "worker_num=0", "compute_threads=1"]
    call(program, "train", "-c", "shapes", "-o", *short, cwd=folder)
    return program


def test_an_installation_without_a_compiler_trains(sources, tmp_path):
    install_and_train(tmp_path, sources["git"], "off", NO_COMPILER)
    assert (tmp_path / "output/shapes/model_final.pdparams").is_file()


def test_an_installed_command_does_the_main_job(sources, tmp_path):
    program = install_and_train(tmp_path, sources["wheel"], "on")
    any_score = ["-o", "PicoHeadV2.nms.score_threshold=0"]
    assert "Average Precision" in call(program, "eval", "-c", "shapes", *any_score, cwd=tmp_path)
    records = json.loads((tmp_path / "bbox.json").read_text())
    assert len({record["image_id"] for record in records}) == 8
    assert (tmp_path / "eval_report.html").is_file()
    call(program, "export", "-c", "shapes", cwd=tmp_path)
    assert (tmp_path / "output_inference/shapes/infer_cfg.yml").is_file()


def test_without_paddle_the_message_names_the_extra(sources, tmp_path):
    program = install(tmp_path, f"ppdet-lite @ {sources['sdist']}", NO_COMPILER)
    refusal = call(program, "train", "-c", "picodet_s_320", cwd=tmp_path, status=2)
    assert "extra 'cpu'" in refusal and "Traceback" not in refusal
    assert "picodet_s_320" in call(program, "models", cwd=tmp_path)
    assert re.search("Paddle +not installed", call(program, "doctor", cwd=tmp_path))
    assert not list(Path(tmp_path / "venv").glob("lib/*/site-packages/paddle"))
