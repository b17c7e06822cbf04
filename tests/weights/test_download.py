import os
import pickle
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.errors import WeightsError
from ppdet_lite.weights import locate_weights
from tests.weights.servers import http_server, use_no_proxy


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PPDET_LITE_CACHE", str(tmp_path / "cache"))
    use_no_proxy(monkeypatch)
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    return delays


@pytest.fixture
def server():
    """Serves weights that hold the length of the path."""
    with http_server(lambda path: pickle.dumps({"w": np.full(99, len(path))})) as server:
        yield server


def files_in(cache):
    return [path.name for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_concurrent_and_later_callers_share_one_download(server):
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


def test_temporary_faults_are_retried(server, cache):
    server.faults = [503, "cut", "hang up"]
    assert read_weights(f"{server.url}/m.pdparams").arrays["w"].shape == (99,)
    assert files_in(cache) == ["m.pdparams"]


@pytest.mark.parametrize(
    ("faults", "message"), [([404], "404"), (["cut"] * 4, "50 bytes read"), (["page"], "web page")]
)
def test_a_failure_leaves_nothing_and_shows_no_token(server, cache, caplog, faults, message):
    server.faults = list(faults)
    with pytest.raises(WeightsError, match=rf"m\.pdparams.*{message}") as error:
        read_weights(f"{server.url}/m.pdparams?token=secret")
    assert len(server.requests) == len(faults)
    assert files_in(cache) == []
    assert "secret" not in str(error.value) + caplog.text


def test_being_offline_is_not_retried_and_names_the_remedy(caplog):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        with pytest.raises(WeightsError, match=r"cannot be reached.*`-o pretrain_weights=`"):
            read_weights(f"http://127.0.0.1:{closed_port.getsockname()[1]}/m.pdparams")
    assert "again" not in caplog.text


@pytest.mark.parametrize(
    ("url", "is_theirs"),
    [
        ("ppdet://models", True),
        ("https://paddledet.bj.bcebos.com/models/pretrained", True),
        ("https://bj.bcebos.com/v1/paddledet/models", True),
        ("https://paddle-imagenet-models-name.bj.bcebos.com/dygraph/legendary_models", True),
        ("http://my-bucket.bj.bcebos.com/models", False),
        ("http://bj.bcebos.com/v1/my-bucket/models", False),
        ("http://paddledet.bj.bcebos.com/models/mot/deepsort", False),
    ],
)
def test_paddledetections_cache_serves_only_its_own_files(
    server, tmp_path, monkeypatch, url, is_theirs
):
    for name in ("http_proxy", "https_proxy"):  # so that every request ends at our server
        monkeypatch.setenv(name, server.url)
    theirs = tmp_path / ".cache/paddle/weights/m.pdparams"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    assert (locate_weights(f"{url}/m.pdparams") == theirs) == is_theirs
    assert len(server.requests) == (not is_theirs)


@pytest.mark.parametrize(
    "signature",
    [
        "X-Amz-Algorithm=AWS4&X-Amz-Date={0}&X-Amz-Signature={0}",
        "AWSAccessKeyId=a&Expires={0}&Signature={0}",
        "sv=2022&se={0}&sp=r&sig={0}",
        "authorization=bce-auth-v1%2F{0}",
    ],
)
def test_the_cache_key_ignores_signatures_but_not_other_query_keys(server, signature):
    first, again, other = (
        locate_weights(f"{server.url}/get?id={number}&{signature.format(day)}")
        for number, day in ((1, "monday"), (1, "friday"), (2, "friday"))
    )
    assert first == again != other and len(server.requests) == 2


def test_a_file_is_fetched_again_when_it_has_changed(server):
    url, server.etag = f"{server.url}/latest.pdparams", '"1"'
    read_weights(url)
    server.content = lambda path: pickle.dumps({"new": np.ones(1)})
    assert list(read_weights(url).arrays) == ["w"]
    server.etag = '"2"'
    assert list(read_weights(url).arrays) == ["new"]
    server.faults = ["hang up"]
    assert list(read_weights(url).arrays) == ["new"]


def test_a_password_is_sent_and_not_stored(server, cache):
    path = locate_weights(server.url.replace("://", "://me:sesame@") + "/m.pdparams")
    assert server.headers["Authorization"] == "Basic bWU6c2VzYW1l"
    assert "sesame" not in str(path)


@pytest.mark.parametrize("fault", ["redirect", "gzip"])
def test_permanent_redirects_and_compression_are_understood(server, fault):
    server.faults = [fault]
    assert read_weights(f"{server.url}/m.pdparams").arrays["w"].shape == (99,)


def test_retry_after_sets_the_delay(server, delays):
    server.faults = [(429, {"Retry-After": "40"}, b""), (503, {"Retry-After": "soon"}, b"")]
    read_weights(f"{server.url}/m.pdparams")
    assert delays == [40, 2]


@pytest.mark.parametrize(
    "answer",
    [
        (401, {"X-Error-Message": "sesame has expired"}, b""),
        (403, {}, b"<Error><Message>sesame has expired</Message></Error>"),
    ],
)
def test_the_servers_reason_is_reported(server, answer):
    server.faults = [answer]
    with pytest.raises(WeightsError, match=r"\*\*\* has expired"):
        read_weights(f"{server.url}/m.pdparams?token=sesame")


def test_an_unknown_certificate_is_named_with_a_remedy_that_works(tmp_path, monkeypatch):
    certificate = tmp_path / "certificate.pem"
    with http_server(lambda _: pickle.dumps({"w": np.ones(1)}), certificate) as server:
        with pytest.raises(WeightsError, match=r"certificate.*REQUESTS_CA_BUNDLE") as error:
            read_weights(f"{server.url}/m.pdparams")
        assert "offline" not in str(error.value)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert list(read_weights(f"{server.url}/m.pdparams").arrays) == ["w"]


def test_a_rank_uses_the_proxy_that_the_launcher_has_renamed(server, monkeypatch):
    monkeypatch.setenv("http_proxy_original", server.url)
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_port.getsockname()[1]}/m.pdparams"
        read_weights(url)
    assert server.requests == [url] and "http_proxy" not in os.environ
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    read_weights(f"{server.url}/direct.pdparams")
    assert server.requests[1] == "/direct.pdparams"


@pytest.mark.parametrize("folder", [".cache", "xdg"])
def test_the_default_cache_is_where_the_manual_says(server, tmp_path, monkeypatch, folder):
    monkeypatch.delenv("PPDET_LITE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / folder) if folder == "xdg" else "")
    path = locate_weights(f"{server.url}/m.pdparams")
    assert path.parents[1] == tmp_path / folder / "ppdet_lite" / "weights"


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
