"""A data server on loopback gets damaged requests, and its client damaged replies."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from ppdet_lite.columns import MASKS, Masks
from ppdet_lite.loader.client import Failure, Server
from ppdet_lite.loader.device import to_device
from ppdet_lite.loader.protocol import Request
from ppdet_lite.transforms import NormalizeImage
from ppdet_lite.transforms.rotating import RandomRotatedCrop
from tests.data_server.servers import serving_reader
from tests.datasets.samples import annotation
from tests.fuzzing.mutation import JSON, fuzz, mutate_bytes, mutate_json
from tests.loader.scenes import train_reader, write_dataset
from tests.serving.servers import http

pytestmark = pytest.mark.slow

REQUEST = Request(4, 2, 0, 0, 1, 1, True, True, 0, 0, ("Mosaic",), (0, 9), 32, NormalizeImage())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    objects = [annotation(n, segmentation=[[1, 2, 9, 2, 9, 9]]) for n in range(1, 5)]
    dataset = write_dataset(tmp_path_factory.mktemp("data"), 4, objects)
    reader = train_reader(RandomRotatedCrop(object_prob=1))
    with serving_reader(reader, dataset.with_columns({MASKS: Masks})) as running:
        yield running


def mutate_fields(data, rng):
    """The fields of a batch that are JSON."""
    arrays = safetensors.numpy.load(data)
    tree = mutate_json(arrays["tree"].tobytes(), rng)
    return safetensors.numpy.save(arrays | {"tree": np.frombuffer(tree, np.uint8)})


def mutate_array(data, rng):
    arrays = safetensors.numpy.load(data)
    old = arrays[name := rng.choice(sorted(arrays))]
    changed = [old[1:], old[None], old.ravel(), old.astype(rng.choice(["f8", "i1", "?"])), old * 0]
    return safetensors.numpy.save(arrays | {name: np.ascontiguousarray(rng.choice(changed))})


@pytest.mark.parametrize("path", ["/describe", "/batch"])
def test_requests(server, path):
    server_id = http.post(f"{server.url}/describe", REQUEST.to_json()).json()["id"]

    def read(body):
        reply = http.post(server.url + path, body)
        assert reply.status_code < 500, reply.text
        if reply.status_code != 200:
            raise Failure(reply.json()["error"])

    seed = replace(REQUEST, server_id=server_id).to_json()
    fuzz(read, [seed], JSON, inputs=10, refusals=(Failure,))


def test_replies(server):
    client = Server(server.address, REQUEST, server.supplier.describe(REQUEST), False)
    client.start_check().result()
    assert client.poll()

    def read(data):
        server.change = lambda _: data
        to_device(client.start_batch(REQUEST, (Path("a"), Path("b"))).result())

    mutators = mutate_bytes, mutate_fields, mutate_array
    fuzz(read, [server.supplier.batch(REQUEST)], mutators, refusals=(Failure,))
    del server.change
    client.disconnect()
