"""A server answers every request, and never with a 5xx."""

import base64
import json
import socket
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest
import urllib3

from ppdet_lite.runtime import Predictor
from tests.fuzzing.mutation import BINARY, JSON, TEXT, fuzz
from tests.runtime.patches import picture, square, write_export
from tests.serving.servers import encoded, png, serving, site

TOKEN = "secret"
INFER = "/v2/models/cells/infer"
HEADERS = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}"
BROWSER = (
    f"Host: localhost:80\r\nAuthorization: Basic {base64.b64encode(b'me:secret').decode()}\r\n"
    "Origin: http://localhost:80\r\nSec-Fetch-Site: same-origin\r\nContent-Encoding: identity"
)
PAGES = ("/", "/info", "/health", "/metrics", "/openapi.json", "/v2", "/v2/health/live")
PAGES += tuple(f"/v2/models/cells{end}" for end in ("", "/ready", "/config", "/versions/1"))
FORM_TYPE = "Content-Type: multipart/form-data; boundary=edge; charset=utf-8"
FORM = (
    b'--edge\r\nContent-Disposition: form-data; name="note"\r\n\r\ntext\r\n'
    b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n'
    b"Content-Type: image/png\r\n\r\n%s\r\n--edge--\r\n" % png(1)
)
INTERFACE = (
    '<View><Image name="photo" value="$file"/><RectangleLabels name="box" toName="photo">'
    '<Label value="leaf" alias="l" predicted_values="a,green"/></RectangleLabels></View>'
)


def head(target, *headers, method="POST", common=HEADERS):
    return "\r\n".join([f"{method} {target} HTTP/1.1", common, *headers]).encode()


def exchange(url, head, body=b""):
    """Sends bytes that no client library would. A refusal is raised as `Refused`."""
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30) as connection:
        connection.sendall(b"%s\r\nContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
        with HTTPResponse(connection) as response:
            response.begin()
            content = response.read()
    if response.status >= 500:
        raise AssertionError(f"{response.status}: {content}")
    if response.status >= 400:
        raise Refused(content)
    return content


class Refused(Exception):
    pass


def fuzz_bodies(url, head, seeds, mutators):
    fuzz(lambda body: exchange(url, head, body), seeds, mutators, inputs=10, refusals=Refused)


def as_json(*values):
    return [json.dumps(value).encode() for value in values]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    predictor = Predictor.from_export(write_export(tmp_path_factory.mktemp("fuzz") / "cells"))
    with site({"/data/a.png": png(1)}) as studio, pytest.MonkeyPatch.context() as patch:
        request = urllib3.PoolManager.request

        def only_to_the_studio(pool, method, address, **options):
            assert urlsplit(address)[:2] == urlsplit(studio.url)[:2]
            return request(pool, method, address, **options)

        patch.setattr(urllib3.PoolManager, "request", only_to_the_studio)
        with serving(predictor, TOKEN, studio.url) as address:
            yield address


def test_request_lines_and_headers(url):
    heads = [head(page, method="GET", common=BROWSER) for page in PAGES]
    heads += [head(path) for path in ("/webhook", "/v2/repository/index")]
    fuzz(lambda one: exchange(url, one), heads, TEXT, refusals=Refused)
    heads = [head(f"{path}?threshold=0.5", FORM_TYPE) for path in ("/predict", "/draw")]
    fuzz(lambda one: exchange(url, one, FORM), heads, TEXT, refusals=Refused)


def test_images_and_forms(url):
    formats = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
    images = [encoded(picture(square(0), height=16, width=24), format) for format in formats]
    fuzz_bodies(url, head("/predict"), images, BINARY)
    fuzz_bodies(url, head("/predict", FORM_TYPE), [FORM], TEXT)


def test_kserve_json(url):
    file = {"datatype": "BYTES", "shape": [1], "data": [base64.b64encode(png(1)).decode()]}
    pixels = {"datatype": "UINT8", "shape": [1, 1, 2, 3], "data": [[0, 1, 2], [3, 4, 5]]}
    outputs = [{"name": "names", "parameters": {"binary_data": True}}, {"name": "boxes"}]
    common = {"id": "a", "parameters": {"threshold": 0.5}, "outputs": outputs}
    seeds = as_json(*(common | {"inputs": [{"name": "image", **one}]} for one in (file, pixels)))
    fuzz_bodies(url, head(INFER), seeds, JSON)


@pytest.mark.parametrize(
    ("datatype", "shape", "data"),
    [("BYTES", [1], len(png(1)).to_bytes(4, "little") + png(1)), ("UINT8", [2, 2, 3], bytes(12))],
    ids=["files", "pixels"],
)
def test_triton_binary_tensors(url, datatype, shape, data):
    tensor = {"name": "image", "datatype": datatype, "shape": shape}
    [text] = as_json({"inputs": [tensor | {"parameters": {"binary_data_size": len(data)}}]})

    def stating(text):
        return head(INFER, f"Inference-Header-Content-Length: {len(text)}")

    fuzz(lambda one: exchange(url, stating(one), one + data), [text], JSON, refusals=Refused)
    fuzz_bodies(url, stating(text), [text + data], BINARY)


def test_label_studio(url):
    asked = {"tasks": [{"id": 1, "data": {"file": "/data/a.png"}}], "label_config": INTERFACE}
    predict = head("/predict", "Content-Type: application/json")

    def set_up_and_predict(body):
        exchange(url, head("/setup"), body)
        exchange(url, predict, *as_json(asked))

    fuzz_bodies(url, predict, as_json(asked), JSON)
    setups = as_json({"schema": INTERFACE, "access_token": "key"})
    fuzz(set_up_and_predict, setups, JSON, refusals=Refused)


@pytest.mark.parametrize(("item", "count"), [(b"[],", 2_200_000), (b"0,", 7_000_001)])
def test_json_that_would_fill_the_memory_is_refused(url, item, count):
    with pytest.raises(Refused, match="JSON may hold"):
        exchange(url, head(INFER), b'{"inputs": [' + item * count + b"0]}")
