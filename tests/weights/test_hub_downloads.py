"""`hf://` URLs, with Hugging Face's own client and a hub on loopback."""

import hashlib
import json
import socket

import huggingface_hub as client
import pytest
from huggingface_hub import constants

from ppdet_lite.checkpoint import read_weights
from ppdet_lite.errors import WeightsError
from tests.weights.servers import http_server, use_no_proxy
from tests.weights.test_hub import first_stages_of_timms_resnet18, safetensors

COMMITS = ("a" * 40, "b" * 40)
STEM = "conv1.conv1.conv.weight"


def use_hub_at(url, monkeypatch):
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The stem of each commit's model is filled with the commit's index."""

    def content(path):
        revision, name = path.split("/")[-2:]
        commit = revision if revision in COMMITS else hub.head
        tensors = first_stages_of_timms_resnet18()
        tensors["conv1.weight"][:] = COMMITS.index(commit)
        description = json.dumps({"architecture": "resnet18"}).encode()
        body = description if name == "config.json" else safetensors.save(tensors)
        hub.had_telemetry |= not constants.HF_HUB_DISABLE_TELEMETRY
        return 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}, body

    use_no_proxy(monkeypatch)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    client.close_session()  # the session caches the proxy variables
    with http_server(content) as hub:
        hub.head, hub.had_telemetry = COMMITS[0], False
        use_hub_at(hub.url, monkeypatch)
        yield hub
    client.close_session()


@pytest.fixture
def closed_port():
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed_port.getsockname()[1]}"


@pytest.mark.parametrize("address", ["hf://timm/net", "hf://timm/net@main"])
def test_a_branch_is_looked_up_again_unless_offline(hub, closed_port, monkeypatch, address):
    assert read_weights(address).arrays[STEM].max() == 0
    hub.head = COMMITS[1]
    assert read_weights(address).arrays[STEM].max() == 1
    assert not hub.had_telemetry
    use_hub_at(closed_port, monkeypatch)
    assert read_weights(address).arrays[STEM].max() == 1


def test_a_commit_is_fetched_once(hub):
    address = f"hf://timm/net@{COMMITS[1]}"
    assert read_weights(address).source == address
    hub.requests.clear()
    assert read_weights(address).arrays[STEM].max() == 1
    assert not hub.requests


def test_the_hubs_reason_is_reported(hub):
    reason = {"X-Error-Code": "GatedRepo", "X-Error-Message": "Accept the licence first"}
    hub.content = lambda path: (401, reason, b"")
    with pytest.raises(WeightsError, match=r"Accept the licence first.* their folder"):
        read_weights("hf://timm/net")


def test_a_rank_uses_the_proxy_that_the_launcher_has_renamed(hub, closed_port, monkeypatch):
    use_hub_at(closed_port, monkeypatch)
    monkeypatch.setenv("http_proxy_original", hub.url)
    assert STEM in read_weights("hf://timm/net").arrays
    assert all(path.startswith(closed_port) for path in hub.requests)
