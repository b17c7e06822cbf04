import os
import shutil
import socket
import subprocess
import sys
import time

import fsspec
import pytest
import s3fs

from ppdet_lite.checkpoint.mirror import Mirror
from ppdet_lite.checkpoint.remote_folder import RemoteFolder
from ppdet_lite.checkpoint.store import CheckpointStore
from ppdet_lite.cli import main
from ppdet_lite.errors import CheckpointError, ConfigError
from tests.checkpoint.test_store import checkpoint, step_of
from tests.engine.project import At, same_weights
from tests.weights.servers import ftp_server, http_server, use_no_proxy

MIRROR = "mirror=s3://runs/team"


class Server:
    """moto's S3 on loopback, with an empty bucket `runs` each time that it starts."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def start(self):
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    break
            time.sleep(0.05)
        self.files = s3fs.S3FileSystem(use_listings_cache=False)
        self.files.mkdir("runs")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def names(self):
        return sorted(path.rpartition("/")[2] for path in self.files.ls("runs/team/toy"))


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    options = {"endpoint_url": f"http://127.0.0.1:{server.port}", "key": "test", "secret": "test"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options | {"config_kwargs": {"proxies": {}}})
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def ftp(tmp_path):
    with ftp_server(tmp_path / "ftp") as server:
        yield server


def local_names(project):
    return sorted(path.name for path in project.folder().iterdir() if path.name != ".lock")


@pytest.mark.slow
@pytest.mark.parametrize("resume", ["auto", "s3://runs/team/toy", "s3://runs/team/toy/0.pdparams"])
def test_a_run_resumes_exactly_from_the_mirror_on_another_machine(project, server, resume):
    options = ("best_metric=mine", "use_vdl=true", "picture_iter=0")
    project.train(*options, scores=[0.9, 0.1, 0.2], run="unbroken")
    project.interrupt(6, *options, MIRROR, scores=[0.9])
    assert server.names() == local_names(project)
    shutil.rmtree(project.folder())

    project.train(*options, MIRROR, scores=[0.1, 0.2], resume=resume)
    for name in ("model_final.pdparams", "best_model.pdparams"):
        expected = (project.folder("unbroken") / name).read_bytes()
        assert server.files.cat(f"runs/team/toy/{name}") == expected
    assert [row["step"] for row in project.rows()] == [
        r["step"] for r in project.rows(run="unbroken")
    ]
    assert not (project.folder() / ".from_mirror").exists()


@pytest.mark.slow
def test_uploads_use_the_proxy_that_the_launcher_has_renamed(project, server, monkeypatch):
    use_no_proxy(monkeypatch)
    monkeypatch.setenv("http_proxy_original", f"http://127.0.0.1:{server.port}")  # moto is both
    with http_server(lambda path: (403, {}, b"")) as firewall:
        options = {"endpoint_url": firewall.url, "key": "test", "secret": "test"}
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        project.train(MIRROR, "epoch=1")
    assert not firewall.requests and "model_final.pdparams" in server.names()
    assert "http_proxy" not in os.environ


@pytest.mark.slow
def test_an_outage_warns_once_and_training_continues(project, server):
    def stop_once_it_has_a_checkpoint(run, state):
        while not server.files.exists("runs/team/toy/0.pdresume"):
            time.sleep(0.05)
        server.stop()

    state = project.train(MIRROR, callbacks=[At(5, stop_once_it_has_a_checkpoint)])
    assert state.outcome == "finished" and "model_final" in project.checkpoints()
    assert project.log().count("The mirror s3://runs/team/toy failed") == 1
    assert "The mirror lacks the end of this run" in project.log()
    with pytest.raises(CheckpointError, match=r"The mirror s3://runs/team/toy failed.*Try again"):
        project.train(MIRROR, resume="auto", run="another machine")


@pytest.mark.slow
def test_a_server_that_comes_back_catches_up(project, server):
    def start_after_the_warning(run, state):
        while "The mirror s3://runs/team/toy failed" not in project.log():
            time.sleep(0.05)
        server.start()

    server.stop()
    project.train(MIRROR, "keep_last=1", callbacks=[At(5, start_after_the_warning)])
    assert "has caught up" in project.log()
    assert server.names() == local_names(project)


@pytest.mark.slow
@pytest.mark.parametrize("is_reachable", [True, False])
def test_a_job_that_returns_to_an_earlier_machine_loses_nothing(project, monkeypatch, is_reachable):
    options = (f"mirror=file://{project.root / 'copy'}", "best_metric=mine", "epoch=5")
    project.interrupt(5, *options, scores=[0.1], run="first")
    project.interrupt(17, *options, scores=[0.9, 0.2, 0.2], run="second", resume="auto")
    best = project.weights("best_model.pdparams", "second")
    if not is_reachable:
        monkeypatch.setattr(Mirror, "is_ahead_of", lambda *_: False)
    project.train(*options, scores=[0.3] * 4, run="first", resume="auto")
    assert ("step 17" in project.log("first")) == is_reachable
    place = "" if is_reachable else "superseded_1/"
    assert same_weights(project.weights(f"{place}best_model.pdparams", "copy"), best)
    assert [row["step"] for row in project.rows("eval", "copy")] == [4, 8, 12, 16, 20]


@pytest.mark.slow
@pytest.mark.parametrize("is_ours", [True, False], ids=["ours", "PaddleDetection's"])
def test_another_runs_mirror_is_replaced_only_when_asked(project, is_ours):
    mirror = f"mirror=file://{project.root / 'copy'}"
    project.train(mirror, "seed=1", run="first")
    for state_file in () if is_ours else project.folder("copy").glob("*.pdresume"):
        state_file.unlink()
    with pytest.raises(CheckpointError, match=r"holds another run.*overwrite"):
        project.train(mirror, "epoch=1", run="second")
    assert not project.folder("second").exists()
    with pytest.raises(ZeroDivisionError):
        failure = At(0, lambda *_: 1 / 0, "on_step_begin")
        project.train(mirror, run="failing", overwrite=True, callbacks=[failure])
    assert same_weights(project.weights(run="copy"), project.weights(run="first"))
    project.train(mirror, "epoch=1", run="second", overwrite=True)
    assert project.checkpoints("copy") == ["model_final"]
    assert same_weights(project.weights(run="copy"), project.weights(run="second"))


def test_the_mirrors_best_model_outlives_a_deleted_local_folder(tmp_path):
    store, mirror = CheckpointStore(tmp_path / "run"), Mirror(f"file://{tmp_path / 'copy'}")
    for name, step in ("best_model", 1), ("step_2", 2), ("best_model", 3):
        if step == 2:
            shutil.rmtree(store.folder)
        store.folder.mkdir(exist_ok=True)
        store.save(name, checkpoint(step))
        mirror.update(store, [], "run")
    assert step_of(CheckpointStore(tmp_path / "copy/superseded_1").newest()[1]) == 1
    assert step_of(CheckpointStore(tmp_path / "copy").read_if_valid("best_model")) == 3


@pytest.mark.parametrize("breaking", range(6))
def test_an_upload_broken_at_any_point_leaves_a_valid_best_model(tmp_path, monkeypatch, breaking):
    store, mirror = CheckpointStore(tmp_path), Mirror(f"file://{tmp_path / 'copy'}")
    store.save("best_model", checkpoint(1))
    mirror.update(store, [], "run")
    store.save("best_model", checkpoint(2))
    allowed = iter(range(breaking))
    for name in ("upload", "move"):
        real = getattr(RemoteFolder, name)
        monkeypatch.setattr(RemoteFolder, name, lambda *args, f=real: (next(allowed), f(*args)))
    with pytest.raises(CheckpointError):
        mirror.update(store, [], "run")
    fetched = CheckpointStore(tmp_path / "fetched")
    assert mirror.fetch(fetched) == "best_model"
    assert step_of(fetched.newest()[1]) == (2 if breaking > 3 else 1)


def test_an_unknown_kind_of_url_is_refused_before_the_first_step(project):
    with pytest.raises(ConfigError, match="s4://runs/toy cannot be used"):
        project.train("mirror=s4://me:secret@runs")
    assert not project.folder().exists()


@pytest.mark.slow
@pytest.mark.parametrize("resume", [None, "auto"])
def test_a_misspelt_bucket_is_refused_and_not_created(project, server, resume):
    with pytest.raises(CheckpointError, match="the bucket 'rnus' does not exist"):
        project.train("mirror=s3://rnus/team", resume=resume)
    assert not project.folder().exists() and not server.files.exists("rnus")
    assert project.train(MIRROR, "epoch=1", resume=resume).outcome == "finished"


def test_a_mirror_that_cannot_be_written_is_refused_before_the_first_step(project):
    (project.root / "file").touch()
    with pytest.raises(CheckpointError, match=r"The mirror .*file/runs/toy failed.*mirror="):
        project.train(f"mirror={project.root}/file/runs")
    assert not project.folder().exists()


@pytest.mark.slow
def test_a_key_for_one_prefix_is_enough(project, server, monkeypatch):
    call, methods = s3fs.S3FileSystem._call_s3, set()

    async def restricted(self, method, *arguments, **named):
        methods.add(method)
        if not named.get("Key", named.get("Prefix", "")).startswith("team"):
            raise PermissionError("Access Denied")
        return await call(self, method, *arguments, **named)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", restricted)
    project.train(MIRROR, resume="auto")
    project.train(MIRROR, resume=project.folder() / "0")
    assert "create_bucket" not in methods
    assert server.files.exists("runs/team/toy/superseded_1/model_final.pdparams")


@pytest.mark.slow
@pytest.mark.parametrize("place", ["s3://runs", "memory://runs"])
def test_brackets_in_a_name_are_not_a_glob(project, server, place):
    files = fsspec.url_to_fs(place, use_listings_cache=False)[0]
    neighbour = f"{place}/try1/toy/model_final.pdparams.partial"
    files.pipe_file(neighbour, b"another run's")
    project.train(f"mirror={place}/try[1]", "epoch=1")
    expected = (project.folder() / "model_final.pdparams").read_bytes()
    assert files.cat_file(f"{place}/try[1]/toy/model_final.pdparams") == expected
    assert files.cat_file(neighbour) == b"another run's"


def test_a_connection_that_the_server_closed_is_opened_again(project, ftp):
    def hang_up_once_it_has_a_checkpoint(run, state):
        while not (ftp.root / "toy/0.pdema").exists():
            time.sleep(0.05)
        ftp.hang_up()

    wide = "Toy.width=256"  # so that a state file is longer than what is read of it
    project.train(f"mirror={ftp.url}", wide, callbacks=[At(5, hang_up_once_it_has_a_checkpoint)])
    assert sorted(path.name for path in (ftp.root / "toy").iterdir()) == local_names(project)
    project.train(f"mirror={ftp.url}", wide, run="elsewhere", resume="auto")
    assert same_weights(project.weights(run="elsewhere"), project.weights())


def test_a_wrong_password_is_refused_without_showing_it(project, ftp):
    with pytest.raises(CheckpointError, match="Check its URL and credentials") as error:
        project.train(f"mirror=ftp://me:sesame@127.0.0.1:{ftp.port}")
    assert "sesame" not in str(error.value)


@pytest.mark.parametrize("password", ["open/sesame", "open#sesame"])
def test_a_password_that_no_url_can_hold_is_refused_without_showing_it(project, ftp, password):
    with pytest.raises(ConfigError, match="FSSPEC_FTP_PASSWORD") as error:
        project.train(f"mirror=ftp://me:{password}@127.0.0.1:{ftp.port}")
    assert "open" not in str(error.value) and "sesame" not in str(error.value)


@pytest.mark.slow
def test_a_command_fails_while_its_mirror_lacks_the_end_of_the_run(project, server, capsys):
    server.stop()
    train = ["train", *project.arguments(MIRROR, "epoch=1")]
    assert main(train) == 2
    assert "the mirror lacks its last files" in capsys.readouterr().err
    assert project.checkpoints() == ["model_final"]
    server.start()
    assert main([*train, "-r", "auto"]) == 0
    assert server.names() == local_names(project)


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_misspelt_path_is_not_taken_for_a_mirror_without_checkpoints(project, scheme):
    mirror = f"mirror={scheme}{project.root}/nas/runs"
    with pytest.raises(CheckpointError, match=r"neither is .*nas\. Correct"):
        project.train(mirror, resume="auto")
    (project.root / "nas").mkdir()
    assert project.train(mirror, "epoch=1", resume="auto").outcome == "finished"


@pytest.mark.slow
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_file_is_kept_but_a_run_without_checkpoints_is_replaced(project, overwrite):
    mirror, mine = f"mirror={project.root / 'copy'}", project.folder("copy") / "config.yml"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine: 1")
    with pytest.raises(CheckpointError, match=r"would replace .*copy/toy/config\.yml"):
        project.train(mirror, overwrite=overwrite)
    assert mine.read_text() == "mine: 1"
    mine.unlink()
    project.train(mirror, "epoch=1", run="killed before a save")
    for file in mine.parent.glob("*.pd*"):
        file.unlink()
    project.train(mirror, "epoch=1", overwrite=overwrite)
    assert project.checkpoints("copy") == ["model_final"]


def test_a_mirror_that_is_moved_away_is_recreated(project):
    def move_once_it_has_a_checkpoint(run, state):
        while not (project.folder("copy") / "0.pdema").exists():
            time.sleep(0.05)
        (project.root / "copy").rename(project.root / "moved")

    mirror = f"mirror={project.root / 'copy'}"
    project.train(mirror, callbacks=[At(5, move_once_it_has_a_checkpoint)])
    assert project.checkpoints("copy") == project.checkpoints()
