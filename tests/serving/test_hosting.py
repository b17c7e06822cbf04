import signal
import socket
from http.client import HTTPConnection
from unittest import mock

import pytest

from ppdet_lite.cli import main
from ppdet_lite.errors import UserError
from ppdet_lite.serving.hosting import TOKEN_VARIABLE
from tests.runtime.commands import start
from tests.runtime.patches import square
from tests.serving.servers import http, metric, png, serving, squares, wait_until


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "example.com", "Origin": "http://example.com", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.example.com"},
        {"Host": "[::1"},
    ],
)
def test_another_site_is_refused(url, headers):
    assert http.post(f"{url}/predict", png(1), headers=headers).status_code == 403


def test_its_own_page_and_a_link_to_it_are_let_in(url):
    for headers in ({"Origin": url}, {"Host": "localhost:1"}, {"Host": "[::1]:1"}):
        assert squares(http.post(f"{url}/predict", png(1), headers=headers)) == [square(1)]
    assert http.get(url, headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}).ok


def test_with_a_token_only_health_is_open(predictor, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "s:cret")
    with serving(predictor) as url:
        assert http.get(f"{url}/health").ok and http.get(f"{url}/v2/health/ready").ok
        for path in ("", "info", "metrics", "openapi.json", "v2/models/cells"):
            assert http.get(f"{url}/{path}").status_code == 401
        for value in ("", "Bearer ", "Bearer s:cre", "Bearer é", "Basic é", "Basic czpjcmV0"):
            headers = {"Authorization": value}
            assert http.post(f"{url}/predict", png(1), headers=headers).status_code == 401
        bearer = {"Authorization": "Bearer s:cret", "Host": "example.com"}
        assert squares(http.post(f"{url}/predict", png(1), headers=bearer)) == [square(1)]
        assert squares(http.post(f"{url}/predict", png(1), auth=("me", "s:cret"))) == [square(1)]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--host 0.0.0.0", "needs a token"),
        ("--host= --token=", "needs a token"),
        ("--port 70000", "another --host or --port"),
        ("--port {taken}", "another --host or --port"),
        ("--port 0 --max_queue 0", "--max_queue is 0"),
        ("--port 0 --threshold 2", "from 0 to 1"),
        ("--port 0 --label_studio_url localhost:8080", "must be like"),
        ("--port 0 --weights a.pdparams", "Leave out --weights"),
    ],
)
def test_a_mistake_ends_the_command(model_dir, capsys, monkeypatch, flags, advice):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = flags.format(taken=taken.getsockname()[1]).split()
        assert main(["serve", "--model_dir", str(model_dir), *words]) == 2
    assert advice in capsys.readouterr().err


def address_of(process):
    line = next((line for line in process.stdout if "Listening on" in line), None)
    assert line, process.stderr.read()
    return line.split()[-1]


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.slow
def test_without_paddle_it_serves_and_sigterm_finishes_a_request(model_dir):
    prelude = "sys.modules['paddle'] = None"
    with start("serve", "--model_dir", model_dir, "--port=0", prelude=prelude) as process:
        try:
            url, body = address_of(process), png(6)
            assert http.get(f"{url}/v2/models/cells/ready").ok
            client = HTTPConnection("127.0.0.1", port := int(url.rpartition(":")[2]))
            client.request("POST", "/predict", body[:20], {"Content-Length": len(body)})
            wait_until(lambda: metric(url, "ppdet_requests_in_flight") == 1)
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: is_closed(port))
            client.send(body[20:])
            assert b"[32.0,16.0,48.0,32.0]" in client.getresponse().read()
            assert (process.communicate()[1], process.returncode) == ("", 0)
        finally:
            process.kill()


@pytest.mark.slow
def test_weights_give_the_boxes_of_load(project):
    import ppdet_lite

    model = ppdet_lite.load(project.config_file)
    weights, image = model.train(epoch=1, validate=False), project.data / "val_0.png"
    with start("serve", "--weights", weights, "--port=0", "--import=tests.engine.toy") as process:
        try:
            found = squares(
                http.post(f"{address_of(process)}/predict?threshold=0", image.read_bytes())
            )
        finally:
            process.kill()
    expected = model(image, threshold=0).boxes.tolist()
    assert found and [box for _, box in found] == [pytest.approx(box) for box in expected]


@pytest.mark.parametrize(
    ("words", "size"), [([], 4), (["--batch", "3"], 3), (["-o", "TestReader.batch_size=2"], 2)]
)
def test_the_batch_size_comes_from_the_flag_or_the_key(model_dir, monkeypatch, words, size):
    make_app = mock.Mock(side_effect=UserError("enough"))
    monkeypatch.setattr("ppdet_lite.serving.app.make_app", make_app)
    assert main(["serve", "--model_dir", str(model_dir), "--port=0", *words]) == 2
    assert make_app.call_args.args[0].batch_size == size
