"""Servers that differ are refused, and those that fail are passed over."""

import json
import pickle
import socket
import threading
from dataclasses import replace

import psutil
import pytest
from PIL import Image

from ppdet_lite.columns import Masks
from ppdet_lite.errors import ConfigError, UserError
from ppdet_lite.loader import remote
from ppdet_lite.loader.encoding import decode, encode
from ppdet_lite.loader.protocol import Request
from ppdet_lite.loader.supplier import Supplier
from ppdet_lite.redaction import TOKEN_VARIABLE
from ppdet_lite.serving import data as routes
from ppdet_lite.transforms.geometric import RandomFlip
from tests.data_server.servers import contents, load, serving_reader
from tests.datasets.samples import annotation
from tests.loader.scenes import train_reader, write_dataset
from tests.serving.servers import http, wait_until

LOCALLY = "this run loads its images locally"


class Darken:
    def __init__(self, from_epoch):
        self._from_epoch = from_epoch

    def __call__(self, sample, context):
        return replace(sample, image=sample.image // (1 + (context.epoch >= self._from_epoch)))


def refusal(server, dataset, *steps):
    with pytest.raises(UserError, match=f"data server {server.address} is refused") as error:
        train_reader(*steps, servers=[server.address])(dataset, 0)
    assert not server.batches
    return str(error.value)


def test_other_transforms_are_refused_even_if_they_differ_only_later(dataset):
    with serving_reader(train_reader(Darken(5), RandomFlip(0.5)), dataset) as server:
        assert "its list of transforms is 'Darken, Random" in refusal(server, dataset)
        assert "from_epoch=6" in refusal(server, dataset, Darken(6), RandomFlip(0.5))
        assert "prob=0.501" in refusal(server, dataset, Darken(5), RandomFlip(0.501))


def test_other_data_is_refused(tmp_path):
    def data(name, images=4, x=9):
        shapes = [[[1, 2, x, 2, 9, 9]]] * images
        objects = [annotation(n, segmentation=one) for n, one in enumerate(shapes, 1)]
        return write_dataset(tmp_path / name, images, objects).with_columns({"masks": Masks})

    with serving_reader(train_reader(), data("own")) as server:
        assert "has 4 images, and the run 5" in refusal(server, data("more", 5))
        assert "checksum of the labels" in refusal(server, data("masks", x=8))
        Image.new("RGB", (100, 50)).save((other := data("pixels"))[3].path)
        assert "checksum of the images" in refusal(server, other)


def test_training_refuses_fake_data(dataset):
    with serving_reader(train_reader(), dataset, fake_data=True) as server:
        assert "without --fake_data" in refusal(server, dataset)


def test_the_token_comes_from_the_environment_and_is_never_shown(dataset, monkeypatch, caplog):
    with serving_reader(train_reader(), dataset, token="sécret") as server:
        assert TOKEN_VARIABLE in refusal(server, dataset)
        monkeypatch.setenv(TOKEN_VARIABLE, "wrong sécret\n")
        assert "cret" not in refusal(server, dataset)
        monkeypatch.setenv(TOKEN_VARIABLE, "sécret")
        assert len(load(train_reader(servers=[server.address]), dataset)) <= server.batches
    assert "cret" not in caplog.text


@pytest.mark.parametrize("address", ["secret", "me:secret@host:1", "host:1/secret", "secret:70000"])
def test_an_address_is_a_host_and_a_port(address):
    with pytest.raises(ConfigError, match="entry 1 of servers is not HOST:PORT") as error:
        train_reader(servers=[address])
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("listens", [False, True])
def test_without_an_answer_the_run_loads_locally(dataset, caplog, monkeypatch, listens):
    monkeypatch.setattr(remote, "SECONDS_TO_START", 0.1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        reader = train_reader(servers=[f"127.0.0.1:{silent.getsockname()[1]}"])
        assert load(reader, dataset) == load(train_reader(), dataset)
    assert caplog.text.count("it does not answer") == caplog.text.count(LOCALLY) == 1


def one_image_less(data):
    batch = decode(data, (None, None))
    return encode(replace(batch, pixels=batch.pixels[:1]))


def test_a_reply_whose_arrays_have_other_types_or_shapes_is_malformed(dataset):
    with train_reader()(dataset, 0) as loader:
        batch = next(loader.host_batches(0))
    changes = {"normalization": ((1.0,) * 3, ("x",) * 3), "extents": batch.extents / 1}
    for name, value in (changes | {"valid": ~batch.valid}).items():
        with pytest.raises(ValueError, match="do not fit together"):
            decode(encode(replace(batch, **{name: value})), batch.paths)


@pytest.mark.parametrize("change", [lambda data: data[:-9], pickle.dumps, one_image_less, None])
def test_a_malformed_reply_passes_the_server_over(dataset, caplog, monkeypatch, change):
    with serving_reader(train_reader(), dataset) as server:
        with train_reader(servers=[server.address])(dataset, 0) as loader:
            if change:
                server.change = change
            else:
                monkeypatch.setattr(routes, "checksum", lambda *_: "1")
            batches = list(map(contents, loader.host_batches(0)))
        assert batches == load(train_reader(), dataset)
    assert f"passed over: its reply is {'malformed' if change else 'damaged'}" in caplog.text


def test_a_slow_server_is_passed_over_for_another(dataset, caplog):
    go_on = threading.Event()
    with (
        serving_reader(train_reader(), dataset) as slow,
        serving_reader(train_reader(), dataset) as fast,
    ):
        slow.change = lambda data: go_on.wait() and data
        try:
            batches = load(train_reader(servers=[slow.address, fast.address]), dataset)
        finally:
            go_on.set()
    assert batches == load(train_reader(), dataset) and fast.batches >= len(batches)
    assert f"{slow.address} is passed over: a batch was" in caplog.text


def test_a_server_that_comes_back_different_is_not_used_until_it_is_right(dataset, caplog):
    with (
        Supplier(train_reader(Darken(0)), dataset, 1) as other,
        serving_reader(train_reader(), dataset) as server,
        train_reader(servers=[server.address])(dataset, 0) as loader,
    ):
        server.restart(other)
        batches = list(map(contents, loader.host_batches(0)))
        wait_until(lambda: loader.servers[0].poll() or "its list of transforms" in caplog.text)
        batches += map(contents, loader.host_batches(1))
        assert not server.batches and LOCALLY in caplog.text
        server.restart()
        wait_until(loader.servers[0].poll)
        batches += map(contents, loader.host_batches(2))
        assert server.batches >= 5
    assert batches == load(train_reader(), dataset, epochs=range(3))


def test_images_that_only_the_server_has_lost_are_not_replaced(dataset, tmp_path, caplog):
    copy = write_dataset(tmp_path / "copy")
    with (
        serving_reader(train_reader(), copy) as server,
        train_reader(servers=[server.address])(dataset, 0) as loader,
    ):
        for index in range(3):
            copy[index].path.unlink()
        assert list(map(contents, loader.host_batches(0))) == load(train_reader(), dataset)
    assert "it cannot read some of the images" in caplog.text


@pytest.mark.slow
def test_bad_requests_are_refused_and_a_dead_worker_is_replaced(dataset):
    good = json.loads(Request(11, 2, 0, 0, 1, 1, True, True, 0, 0).to_json())
    changes = [
        *({"batch_size": size} for size in (0, 10**9, "2", 1.5)),
        *({"batch": 5}, {"batch": -1}, {"rank": 1}, {"repeat": 10**12}, {"epoch": -1}),
        {"samples": 2**31},
        *({"pixel_scale": 0}, {"pixel_scale": [5, 5]}, {"crop_size": 10**6}, {"inactive": 1}),
        {"normalization": {"std": [0, 0, 0]}},
    ]
    bodies = [b"", b"[]", b"{}", b"\xff", b"[" * 50_000, pickle.dumps(good)]
    bodies += [json.dumps(good | change) for change in changes]
    with serving_reader(train_reader(), dataset) as server:
        url = f"{server.url}/describe"
        for body in bodies:
            assert http.post(url, body).status_code in (400, 422), body[:200]
        assert http.post(url, b" " * 100_000).status_code == 413
        assert http.post(url, iter([b" " * 50_000] * 2)).status_code == 413
        assert http.get(url).status_code == 405
        assert http.post(url, json=good, headers={"Origin": "http://a.test"}).status_code == 403
        assert http.post(f"{server.url}/batch", json=good).status_code == 409
        before = http.post(url, json=good).json()["description"]
        [[worker]] = server.supplier._started
        psutil.Process(worker.process.pid).kill()
        worker.process.join()
        assert http.post(url, json=good).json()["description"] == before
        [[replacement]] = server.supplier._started
        assert psutil.Process(replacement.process.pid).cmdline() != psutil.Process().cmdline()
