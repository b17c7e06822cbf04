import base64
import io
import json
import socket
import struct
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ppdet_lite.columns.masks import decode_mask
from ppdet_lite.serving import limits
from tests.runtime.patches import picture, square
from tests.serving import tasks
from tests.serving.servers import encoded, http, metric, png, serving, squares, wait_until


def png_header(side):
    return b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sIIB8x", 13, b"IHDR", side, side, 8)


def test_an_image_is_the_body_or_a_forms_file(url):
    [found] = http.post(f"{url}/predict", png(5)).json()["detections"]
    assert found == {
        "box": [16, 16, 32, 32],
        "score": pytest.approx(0.9),
        "label": 1,
        "name": "green",
    }
    for field in ("file", "image"):
        assert squares(http.post(f"{url}/predict", files={field: png(2)})) == [square(2)]
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
    assert squares(http.post(f"{url}/predict", png(2), headers=as_curl)) == [square(2)]


def test_the_threshold_is_the_requests_or_else_the_servers(url):
    dim = encoded(picture(square(0)) // 2)
    assert squares(http.post(f"{url}/predict", dim)) == []
    assert squares(http.post(f"{url}/predict?threshold=0", dim)) == [square(0)]
    for text in ("2", "-1", "nan", "high"):
        response = http.post(f"{url}/predict?threshold={text}", dim)
        assert response.status_code == 400 and "threshold" in response.json()["error"]


def test_boxes_are_in_the_upright_image(url):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = encoded(np.rot90(picture(square(1))), exif=exif)
    assert squares(http.post(f"{url}/predict", sideways)) == [square(1)]


def test_a_reply_has_the_tasks_columns(predictor):
    with serving(tasks.with_masks(predictor)) as url:
        [found] = http.post(f"{url}/predict", encoded(tasks.BLANK)).json()["detections"]
        drawn = Image.open(io.BytesIO(http.post(f"{url}/draw", encoded(tasks.BLANK)).content))
    assert (decode_mask(found["mask"]) == tasks.MASK).all()
    assert max(drawn.getpixel((80, 50))) > 60 > max(drawn.getpixel((80, 32)))


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (tasks.classifying, {"box": [0, 0, tasks.WIDTH, tasks.HEIGHT]}),
        (tasks.with_corners, {"corners": tasks.CORNERS}),
        (tasks.with_keypoints, {"keypoints": [50, 20, 0.9, 70, 40, 0.1]}),
    ],
)
def test_every_task_answers_alike_through_predict_and_kserve(predictor, task, expected):
    image, [(key, values)] = encoded(tasks.BLANK), expected.items()
    data = [base64.b64encode(image).decode()]
    asked = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": data}]}
    with serving(task(predictor)) as url:
        found = http.post(f"{url}/predict", image).json()["detections"][0]
        outputs = http.post(f"{url}/v2/models/cells/infer", json=asked).json()["outputs"]
    assert (found["name"], found["score"]) == ("green", 0.75)
    np.testing.assert_allclose(found[key], values, rtol=1e-6)
    tensors = {one["name"]: one["data"] for one in outputs}
    assert found[key] == (tensors["boxes"][:4] if key == "box" else json.loads(tensors[key][0]))


BAD = {
    "empty": (400, {"data": b""}),
    "text": (400, {"data": b"hello"}),
    "truncated": (400, {"data": png(1)[:60]}),
    "no pixels": (400, {"data": png_header(0)}),
    "no file": (400, {"files": {"note": (None, "text")}}),
    "two files": (400, {"files": {"a": png(1), "b": png(2)}}),
    "threshold in the form": (400, {"files": {"a": png(1)}, "data": {"threshold": "0"}}),
    "broken form": (
        400,
        {"data": b"x", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
    ),
    "other JSON": (400, {"json": {"image": "a.jpg"}}),
    "deep JSON": (400, {"data": b"[" * 50_000, "headers": {"Content-Type": "application/json"}}),
    "compressed": (415, {"data": b"x", "headers": {"Content-Encoding": "gzip"}}),
    "pixels": (413, {"data": png_header(9000)}),
    "more pixels than can be read": (413, {"data": png_header(90_000)}),
    "body": (413, {"data": bytes(2 << 20)}),
    "chunked body": (413, {"data": iter([bytes(1 << 19)] * 4)}),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_is_refused_and_the_next_is_served(url, case):
    status, request = BAD[case]
    response = http.post(f"{url}/predict", **request)
    assert response.status_code == status and response.json()["error"]
    assert squares(http.post(f"{url}/predict", png(3))) == [square(3)]


def test_a_client_that_closes_each_connection_reads_its_413(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="413"):
        opener.open(f"{url}/predict", bytes(30 << 20))


def test_a_body_that_stalls_gives_up_its_place(url, monkeypatch):
    monkeypatch.setattr(limits, "SECONDS_FOR_BODY", 0.05)
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
        client.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
        assert b" 408 " in client.recv(100)
        assert metric(url, "ppdet_requests_in_flight") == 0


@pytest.mark.parametrize(("max_pixels", "largest_batch"), [(10**6, 4), (2 * 64 * 64, 2)])
def test_waiting_requests_share_batches_and_one_too_many_gets_503(
    predictor, max_pixels, largest_batch
):
    gate, sizes = threading.Event(), []

    def network(batch):
        gate.wait()
        sizes.append(len(batch.image_ids))
        if batch.pixels[:, -1, -1].any():
            raise RuntimeError("square 15")
        return predictor.network(batch)

    gate.set()
    bodies = [*map(png, range(16)), png(1)[:60]]
    with (
        serving(replace(predictor, network=network), max_queue=17, max_pixels=max_pixels) as url,
        ThreadPoolExecutor(17) as clients,
    ):
        gate.clear()
        try:
            replies = clients.map(lambda body: http.post(f"{url}/predict", body), bodies[:16])
            wait_until(lambda: metric(url, "ppdet_requests_in_flight") == 16)
            damaged = clients.submit(http.post, f"{url}/predict", bodies[16])
            wait_until(lambda: metric(url, "ppdet_requests_in_flight") == 17)
            refused = http.post(f"{url}/predict", png(0))
            assert http.get(f"{url}/health").json() == {"status": "UP"}
        finally:
            gate.set()
        *good, failed = replies
        assert list(map(squares, good)) == [[square(number)] for number in range(15)]
        assert (failed.status_code, damaged.result().status_code) == (500, 400)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert max(sizes) == largest_batch
        assert metric(url, 'ppdet_requests_total{path="/predict",status="200"}') == 15
        assert metric(url, "ppdet_batch_size_sum") == 15


def test_openapi_describes_the_routes(url):
    from openapi_spec_validator import validate

    description = http.get(f"{url}/openapi.json").json()
    validate(description)
    assert {"/predict", "/health", "/v2/models/{model}/infer"} <= description["paths"].keys()
    assert "Reply" in json.dumps(description["paths"]["/predict"])
