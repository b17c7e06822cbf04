import base64
import json

import numpy as np
import pytest
import tritonclient.http as triton

from ppdet_lite.columns.masks import decode_mask
from tests.runtime.patches import picture, square
from tests.serving import tasks
from tests.serving.servers import http, png, serving


def client_of(url):
    return triton.InferenceServerClient(url.removeprefix("http://"))


def image_input(array, datatype, binary=True):
    tensor = triton.InferInput("image", list(array.shape), datatype)
    tensor.set_data_from_numpy(array, binary)
    return [tensor]


def test_the_client_finds_the_model(url):
    with client_of(url) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        assert [one["name"] for one in client.get_model_repository_index()] == ["cells"]
        assert client.is_model_ready("cells") and client.is_model_ready("cells", "1")
        assert not client.is_model_ready("other") and not client.is_model_ready("cells", "2")
        assert client.get_model_metadata("cells")["inputs"][0]["name"] == "image"
        assert client.get_model_config("cells")["input"][0]["data_type"] == "TYPE_STRING"
        with pytest.raises(triton.InferenceServerException, match="only model here is 'cells'"):
            client.infer("other", image_input(picture(), "UINT8"))


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("datatype", ["BYTES", "UINT8"])
def test_each_image_gets_its_rows(url, datatype, binary):
    images = np.stack([picture(square(3)), picture(), picture(square(4))])
    if datatype == "BYTES":
        files = [png(3), png(), png(4)]
        images = np.array(files if binary else list(map(base64.b64encode, files)), object)
    outputs = [triton.InferRequestedOutput(name, False) for name in ("boxes", "counts", "names")]
    with client_of(url) as client:
        inputs = image_input(images, datatype, binary)
        reply = client.infer("cells", inputs, outputs=None if binary else outputs, request_id="7")
    assert reply.as_numpy("boxes").tolist() == [square(3)[1], square(4)[1]]
    assert reply.as_numpy("counts").tolist() == [1, 0, 1]
    assert reply.as_numpy("names").astype(str).tolist() == ["green", "red"]
    assert reply.get_response()["id"] == "7"


def test_columns_and_the_threshold(predictor):
    with serving(tasks.with_masks(predictor)) as url, client_of(url) as client:
        inputs = image_input(tasks.BLANK, "UINT8")
        [mask] = client.infer("cells", inputs).as_numpy("masks")
        empty = client.infer("cells", inputs, parameters={"threshold": 0.8})
    assert (decode_mask(json.loads(mask)) == tasks.MASK).all()
    assert empty.as_numpy("boxes").shape == (0, 4) and empty.as_numpy("masks").shape == (0,)


@pytest.mark.parametrize(
    ("status", "tensor"),
    [
        (400, {"name": "other"}),
        (400, {"datatype": "FP32"}),
        (400, {"data": [1, 2]}),
        (400, {"data": [1, 2, 300]}),
        (400, {"data": [0.1, 0.2, 0.3]}),
        (400, {"shape": [-1, 1, 3]}),
        (400, {"shape": [0, 1, 3], "data": []}),
        (400, {"parameters": {"binary_data_size": 3}}),
        (400, {"datatype": "BYTES", "shape": [1], "data": ["a.jpg"]}),
        (400, {"datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 0}}),
        (413, {"shape": [10**12, 0, 0, 3], "data": []}),
    ],
)
def test_a_bad_tensor_is_refused(url, status, tensor):
    good = {"name": "image", "datatype": "UINT8", "shape": [1, 1, 3], "data": [1, 2, 3]}
    response = http.post(f"{url}/v2/models/cells/infer", json={"inputs": [good | tensor]})
    assert response.status_code == status and response.json()["error"]
