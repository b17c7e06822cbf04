import pickle
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from ppdet_lite.checkpoint import download, locate_weights, read_weights
from ppdet_lite.errors import WeightsError


class Handler(BaseHTTPRequestHandler):
    """Serves weights that hold the length of the path, after the faults that a test lists."""

    def do_GET(self):
        self.server.requests.append(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "hang up":
            return
        if isinstance(fault, int):
            return self.send_error(fault)
        body = b"<html>" if fault == "page" else pickle.dumps({"w": np.full(99, len(self.path))})
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:50] if fault == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PPDET_LITE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "_PAUSES_SECONDS", (0, 0, 0))
    return tmp_path / "cache"


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def files_in(cache):
    return [path.name for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_callers_at_once_and_later_download_once(server):
    url = f"{server.url}/m.pdparams"
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(locate_weights, [url] * 4))
    assert paths == {locate_weights(url)}
    assert len(server.requests) == 1


def test_equal_file_names_do_not_collide(server):
    first, second = (read_weights(f"{server.url}/{run}/m.pdparams") for run in ("a", "bb"))
    assert first.arrays["w"][0] + 1 == second.arrays["w"][0]


@pytest.mark.parametrize("name", ["", "..", "模型 1.pdparams", "%2e%2e%2fm", "a" * 300])
def test_any_name_stays_in_the_cache(server, cache, name):
    assert locate_weights(f"{server.url}/{name}").resolve().parents[2] == cache.resolve()


def test_passing_faults_are_retried(server, cache):
    server.faults = [503, "cut", "hang up"]
    assert read_weights(f"{server.url}/m.pdparams").arrays["w"].shape == (99,)
    assert files_in(cache) == ["m.pdparams"]


@pytest.mark.parametrize(
    ("faults", "message"), [([404], "404"), (["cut"] * 4, "only 50 of"), (["page"], "web page")]
)
def test_a_failure_leaves_nothing_and_shows_no_token(server, cache, caplog, faults, message):
    server.faults = list(faults)
    with pytest.raises(WeightsError, match=rf"m\.pdparams.*{message}") as error:
        read_weights(f"{server.url}/m.pdparams?token=secret")
    assert len(server.requests) == len(faults)
    assert files_in(cache) == []
    assert "secret" not in str(error.value) + caplog.text


def test_being_offline_is_not_retried_and_names_the_remedy(caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(WeightsError, match=r"cannot be reached.*`-o pretrain_weights=`"):
            read_weights(f"http://127.0.0.1:{unheard.getsockname()[1]}/m.pdparams")
    assert "again" not in caplog.text


def test_paddledetections_cache_serves_only_paddles_own_files(server, tmp_path, monkeypatch):
    theirs = tmp_path / ".cache/paddle/weights/m.pdparams"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    assert locate_weights(f"{server.url}/m.pdparams") != theirs
    monkeypatch.setattr(download, "_PADDLE_HOSTS", "127.0.0.1")
    monkeypatch.setattr(download, "_PPDET_SITE", f"{server.url}/")
    assert locate_weights("ppdet://models/m.pdparams") == theirs
    assert len(server.requests) == 1


def test_a_cache_that_cannot_be_written_is_named(server, cache):
    cache.touch()
    with pytest.raises(WeightsError, match="PPDET_LITE_CACHE"):
        locate_weights(f"{server.url}/m.pdparams")


def test_progress_shows_on_a_terminal_only(server, capsys, monkeypatch):
    locate_weights(f"{server.url}/quiet.pdparams")
    assert "bytes" not in "".join(capsys.readouterr())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    locate_weights(f"{server.url}/shown.pdparams")
    assert "bytes" in capsys.readouterr().err
