"""MediaMTX, an RTSP server, on loopback, with a thread that sends it a camera's pictures."""

import itertools
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import av

from tests.needs import require

FPS = 20
SETTINGS = """
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
paths: {{all_others: }}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(folder, port, image):
    """While the block runs, the stream that is yielded shows this image. Then the server dies."""
    require("rtsp")
    others = "".join(f"{name}: false\n" for name in ("rtmp", "hls", "webrtc", "srt"))
    (folder / "mediamtx.yml").write_text(SETTINGS.format(port=port) + others)
    url, stop = f"rtsp://127.0.0.1:{port}/camera", threading.Event()
    sender = threading.Thread(target=_send, args=(url, image, stop))
    # From version 1.18 there is another protocol, and older ones refuse its key in the file.
    environment = os.environ | {"MTX_MOQ": "false"}
    with subprocess.Popen(
        ["mediamtx"], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("[RTSP]" in line for line in server.stdout)
            sender.start()
            assert any("is publishing" in line for line in server.stdout)
            yield url
        finally:
            server.kill()
            stop.set()
    sender.join()


def _send(url, image, stop):
    options = {"rtsp_transport": "tcp"}
    with suppress(av.FFmpegError), av.open(url, "w", "rtsp", options) as container:
        stream = container.add_stream("libx264", FPS, {"g": "5", "tune": "zerolatency"})
        stream.height, stream.width = image.shape[:2]
        for number in itertools.count():
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
            if stop.wait(1 / FPS):
                return
