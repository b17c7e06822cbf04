"""Servers on loopback, in threads of the test's process."""

import io
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
from PIL import Image

from ppdet_lite.serving.app import HEALTH_PATHS, make_app
from ppdet_lite.serving.hosting import Listener
from ppdet_lite.serving.label_studio_files import LabelStudioFiles
from ppdet_lite.serving.limits import Limits
from tests.runtime.patches import picture, square

http = requests.Session()
http.trust_env = False


@contextmanager
def serving(predictor, token=None, label_studio=None, **limits):
    """Yields the address."""
    limits = Limits(**limits)
    app = make_app(predictor, "cells", 0.5, limits, LabelStudioFiles(label_studio, limits))
    with Listener("127.0.0.1", 0, token) as listener:
        server = listener.server(app, HEALTH_PATHS)
        thread = threading.Thread(target=server.run, args=([listener._socket],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield listener.url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def site(pages):
    """Answers each path with its bytes, or redirects to its text. `seen` has the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append((self.path, self.headers["Authorization"]))
            page = pages.get(self.path)
            self.send_response({bytes: 200, str: 302}.get(type(page), 404))
            if isinstance(page, str):
                self.send_header("Location", page)
            self.end_headers()
            self.wfile.write(page if isinstance(page, bytes) else b"")

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def encoded(pixels, format="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def png(*numbers):
    """A picture with these of the 16 squares."""
    return encoded(picture(*map(square, numbers)))


def squares(response):
    assert response.status_code == 200, response.text
    return [(one["label"], one["box"]) for one in response.json()["detections"]]


def metric(url, name):
    lines = http.get(f"{url}/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.rpartition(" ")[0] == name)
