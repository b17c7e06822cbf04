"""Small videos in which frame N shows `square(N % 16)`."""

import itertools
import threading
from fractions import Fraction

import av
import cv2

from tests.runtime.patches import picture, square


def write_video(name, frames, *, codec="libx264", sound_seconds=0, prepare=None, images=None):
    """`frames` is a number of frames at 25 a second, or each one's time in milliseconds."""
    times = range(0, 40 * frames, 40) if isinstance(frames, int) else frames
    images = images or [picture(square(number % 16)) for number in range(len(times))]
    options = {"movflags": "faststart"} if name.endswith(".mp4") else {}
    with av.open(f"./{name}", "w", options=options) as container:
        stream = container.add_stream(codec, 25, {"g": "16"})
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt = "yuvj444p" if codec == "mjpeg" else "yuv444p"
        if not name.endswith(".avi"):
            stream.codec_context.time_base = Fraction(1, 1000)
        sound = container.add_stream("aac", 8000, layout="mono") if sound_seconds else None
        if prepare:
            prepare(container, stream)
        for time, image in zip(times, images, strict=True):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if sound:
            silence = av.AudioFrame("s16", "mono", 8000 * sound_seconds)
            silence.planes[0].update(bytes(silence.planes[0].buffer_size))
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode(None)])


def copy_from(source, target, seconds):
    """As `ffmpeg -ss SECONDS -c copy` does: the earlier packets stay, at negative times."""
    with av.open(source) as read, av.open(target, "w") as written:
        stream = written.add_stream_from_template(read.streams.video[0])
        for packet in read.demux(video=0):
            if packet.size:
                shift = round(seconds / packet.time_base)
                packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
                packet.stream = stream
                written.mux(packet)


def read_video(name):
    with av.open(f"./{name}") as container:
        return list(container.decode(video=0))


def plug_in_camera(monkeypatch, frames, *, waits=True, unplugged_at=None):
    """Camera 2 gives this many frames, and then Ctrl-C is pressed. Returns that event.

    With `waits`, it gives a frame only when the last one has been taken, so none is dropped.
    """
    wanted, convert, has_ended = threading.Semaphore(), cv2.cvtColor, threading.Event()
    numbers = itertools.count()

    class Capture:
        def __init__(self, number):
            self.is_open = number == 2

        def isOpened(self):
            return self.is_open

        def get(self, key):
            return 0.0

        def read(self):
            number = next(numbers)
            self.is_open &= number != unplugged_at
            if number == frames:
                has_ended.set()
                raise KeyboardInterrupt
            if self.is_open and waits:
                wanted.acquire()
            return self.is_open, picture(square(number % 16))[..., ::-1].copy()

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(cv2, "cvtColor", lambda *given: wanted.release() or convert(*given))
    return has_ended
