"""No file and no line of output holds a URL's password or signature."""

import os
import subprocess
import sys

import pytest

import ppdet_lite
from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from tests.engine.project import ROOT, Project
from tests.weights.servers import FTP_PASSWORD, ftp_server, http_server, use_no_proxy

SIGNATURE, TOKEN = "s1gnedByMe", "t0kenOfMine"
SECRETS = (SIGNATURE, TOKEN, FTP_PASSWORD.partition("!")[2])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """With a signed `weights_url` and a mirror that takes a password."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PPDET_LITE_CACHE", str(tmp_path / "cache"))
    use_no_proxy(monkeypatch)
    project = Project(tmp_path)
    project.train("epoch=1", run="published")
    weights = (project.folder("published") / "model_final.pdparams").read_bytes()
    with (
        http_server(lambda _: weights) as project.http,
        ftp_server(tmp_path / "ftp") as project.ftp,
    ):
        project.weights_url = f"{project.http.url}/w.pdparams?X-Amz-Signature={SIGNATURE}"
        yield project


def leaks(folder, *outputs):
    contents = {f"output {n}": output.encode() for n, output in enumerate(outputs)}
    for path in folder.rglob("*"):
        contents[str(path)] = os.fsencode(path) + (path.read_bytes() if path.is_file() else b"")
    return [name for name, data in contents.items() if any(s.encode() in data for s in SECRETS)]


@pytest.mark.slow
def test_a_run_its_mirror_the_cache_and_an_export_hold_no_secret(project):
    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "ppdet_lite", *words]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        outputs.extend([done.stdout, done.stderr])
        return done.returncode

    outputs = []
    options = [f"pretrain_weights={project.weights_url}", f"mirror={project.ftp.url}"]
    options += ["use_vdl=true", "use_tensorboard=true", "eval_report=true"]
    train = ["train", "--eval", *project.arguments(*options)]
    assert run(*train, "callbacks=[{name: SendSignal, step: 6}]") == 143, outputs
    assert "-r auto" in outputs[0]
    assert run(*train, "-r", "auto") == 0, outputs
    assert leaks(project.root, *outputs) == []
    assert run("export", *project.arguments(*options)) == 0, outputs
    assert run("eval", *project.arguments(f"weights={project.weights_url}")) == 0, outputs
    assert (project.ftp.root / "toy/model_final.pdparams").exists()
    assert leaks(project.root, *outputs) == []


def test_no_error_shows_a_secret(project, capsys):
    project.weights_url = project.weights_url.replace("://", f"://{TOKEN}@")
    project.http.faults = [(403, {"X-Error-Message": f"{SIGNATURE} has expired"}, b"")]
    for words in (
        [f"pretrain_weights={project.weights_url}"],
        [f"pretrain_weights={project.weights_url.replace('http', 'htp')}"],
        [f"pretrain_weights={project.weights_url.replace('http', 'ftp')}"],
        [f"pretrian_weights={project.weights_url}"],
        [f"pretrain_weights=[{project.weights_url}]"],
        [f"pretrain_weights={project.weights_url}: x: y"],
        [f"epoch={project.weights_url}"],
        [project.weights_url],
        [f"mirror={project.ftp.url.replace('me:', 'you:')}"],
        ["-r", f"{project.ftp.url}/nothing"],
    ):
        assert main(["train", *project.arguments(), *words]) == 2, words
        printed = "".join(capsys.readouterr())
        assert leaks(project.root, printed) == [], printed


def test_a_runs_config_says_which_secret_to_pass_again(project, capsys):
    mirror, weights = f"mirror={project.ftp.url}", f"pretrain_weights={project.weights_url}"
    assert main(["train", *project.arguments(mirror, weights, "epoch=1")]) == 0
    stored = ["train", "-c", str(project.folder() / "config.yml")]
    capsys.readouterr()
    assert main([*stored, "-r", "auto", "-o", "epoch=2"]) == 2
    assert "-o mirror=URL" in "".join(capsys.readouterr())
    assert main([*stored, "-r", "auto", "-o", "epoch=2", mirror]) == 0
    assert (project.ftp.root / "toy/model_final.pdparams").read_bytes() == (
        project.folder() / "model_final.pdparams"
    ).read_bytes()
    assert main([*stored, "-o", "save_dir=another", "mirror="]) == 2
    assert "-o pretrain_weights=URL" in "".join(capsys.readouterr())


@pytest.mark.parametrize("address", [f"ftp://me:{TOKEN}@127.0.0.1/a", f"me:{TOKEN}@127.0.0.1/a"])
def test_an_address_never_becomes_a_local_folder(project, capsys, address):
    weights = project.arguments(f"weights={project.weights_url}")
    for words in (
        ["train", *project.arguments(), f"mirror={address.replace('//', '/')}"],
        ["train", *project.arguments("use_vdl=true"), f"vdl_log_dir={address}"],
        ["train", "-c", str(project.config_file), "-o", f"save_dir={address}"],
        ["eval", *weights, "--output_eval", address],
        ["export", *weights, "--output_dir", address],
        ["infer", *weights, "--infer_dir", str(project.data), "--output_dir", address],
    ):
        assert main(words) == 2, words
        printed = "".join(capsys.readouterr())
        assert "a folder on this machine" in printed and leaks(project.root, printed) == []


def test_no_error_that_a_program_catches_shows_a_secret(project):
    model = ppdet_lite.load(project.folder("published"))
    for call in (load_config, lambda url: list(model.stream([url]))):
        with pytest.raises(ppdet_lite.UserError) as error:
            call(project.weights_url)
        assert SIGNATURE not in f"{error.value} {error.value!r}"
