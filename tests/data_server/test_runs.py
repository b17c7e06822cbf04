"""Whole runs that data servers feed."""

import re
import sys

import pytest

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from ppdet_lite.jobs.data_serving import load_supplier
from tests.data_server import network
from tests.data_server.servers import serving
from tests.engine.launching import namespace, run
from tests.engine.project import ROOT, Project, same_weights


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def serving_project(project, *options, **more):
    return serving(load_supplier(load_config(project.config_file, options), **more))


@pytest.mark.slow
def test_two_servers_across_namespaces_give_the_same_bits_through_a_kill_and_a_restart(project):
    finished = run([*namespace("-n"), sys.executable, "-m", network.__spec__.name], project.root)
    assert finished.status == 0 and not finished.orphans, finished.ending
    for name in "the first", "the second.", "the second, restarted":
        assert f"A batch from {name}" in finished.output
    assert "passed over: it does not answer" in project.log()
    project.train(*network.OPTIONS, run="local")
    assert same_weights(project.weights(), project.weights(run="local"))
    files = [*project.folder().iterdir(), *project.root.glob("*.log")]
    assert not any(b"the-secret" in file.read_bytes() for file in files if file.is_file())


@pytest.mark.slow
def test_a_resume_is_exact_with_other_servers_and_weights_name_none(project):
    project.train("seed=3", run="local")
    project.interrupt(6, "seed=3")
    with serving_project(project, "worker_num=1") as server:
        project.train("seed=3", f"TrainReader.servers=[{server.address}]", resume="auto")
    assert server.batches >= 6 and "no longer exact" not in project.log()
    assert same_weights(project.weights(), project.weights(run="local"))
    stored = read_weights(project.folder() / "model_final.pdparams").config
    assert "batch_size" in stored["TrainReader"] and "servers" not in stored["TrainReader"]


def test_another_stated_normalization_is_refused_before_the_folder_is_made(project, capsys):
    steps = "TrainReader.batch_transforms=[NormalizeImage: {mean: [%s, 0, 0]}]"
    with serving_project(project, "worker_num=1", steps % 1) as server:
        options = project.arguments(steps % 0, f"TrainReader.servers=['{server.address}']")
        assert main(["train", *options]) == 2
    assert "is refused: its transform 4 is 'NormalizeImage(" in capsys.readouterr().err
    assert not project.folder().exists()


def test_other_machines_are_served_only_with_a_token(project, capsys):
    assert main(["serve-data", *project.arguments(), "--host", "0.0.0.0"]) == 2
    assert "needs a token" in capsys.readouterr().err


@pytest.mark.slow
def test_the_benchmark_times_a_server_with_fake_data(project, capsys, monkeypatch):
    with serving_project(project, "worker_num=1", fake_data=True) as server:
        options = project.arguments(f"TrainReader.servers=[{server.address}]")
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        assert main(["benchmark", "loader", *options, "--steps", "4"]) == 0
    assert server.batches >= 7
    assert float(re.search(r"images a second +([\d.]+)", capsys.readouterr().out)[1]) > 0
