import re

import pytest
from packaging.requirements import Requirement

from ppdet_lite.cuda.wheels import WHEELS
from ppdet_lite.errors import TRAINING_PACKAGES
from tests.engine.project import ROOT
from tests.release.requirements import declared


@pytest.mark.needs("python3.11")
def test_every_dependency_states_its_lowest_version():
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    requirements = [Requirement(line) for group in groups for line in group]
    bounded = {one.name for one in requirements if any(s.operator == ">=" for s in one.specifier)}
    assert {one.name for one in requirements} - bounded == {"ppdet-lite"}


@pytest.mark.needs("python3.11")
@pytest.mark.parametrize("extra", ["cpu", "gpu", "train", "dev"])
def test_a_training_installation_brings_all_that_training_needs(extra):
    assert declared(extra) >= {*TRAINING_PACKAGES, "pycocotools", "onnx", "setuptools"}


@pytest.mark.needs("python3.11")
@pytest.mark.parametrize(
    ("extra", "runtime"), [("onnx", "onnxruntime"), ("onnx-gpu", "onnxruntime-gpu")]
)
def test_an_onnx_extra_adds_only_its_runtime(extra, runtime):
    assert declared(extra) - declared() == {runtime}
    assert not {name for name in declared("cpu") | declared("gpu") if "onnxruntime" in name}


@pytest.mark.needs("python3.11")
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12", "3.13"])
def test_the_converter_is_required_only_where_it_has_wheels(python, machine):
    has_wheels = python == "3.12" or (python != "3.13" and machine == "x86_64")
    names = declared("cpu", python_version=python, platform_machine=machine)
    assert ("paddle2onnx" in names) == has_wheels


def test_the_gpu_image_installs_a_wheel_that_we_advise():
    text = (ROOT / "Dockerfile.gpu").read_text()
    [build] = re.findall(r"^ARG CUDA=(.*)", text, re.MULTILINE)
    [wheel] = (one for one in WHEELS if one.build == build)
    assert wheel.command in text.replace("${CUDA}", build).replace(" --no-cache-dir", "")


def test_no_annotation_is_one_that_python_3_10_cannot_evaluate():
    bare = re.compile(r": (ClassVar|Final)( =|$)", re.MULTILINE)
    assert [one for one in ROOT.glob("ppdet_lite/**/*.py") if bare.search(one.read_text())] == []
