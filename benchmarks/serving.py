"""Load `ppdet-lite serve` with many clients, and compare it with `predict` on the same cores.

python benchmarks/serving.py --model_dir EXPORT --image_dir PHOTOS [--seconds 300] [--clients 32]

One request in ten is bad. The clients share the server's cores. The exit status is 1 if an answer
is wrong, if memory grows by over 10%, or if the throughput is under 85% of `predict`'s.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import json
import random
import re
import struct
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from ppdet_lite.datasets import find_images
from ppdet_lite.runtime import Predictor

THRESHOLD = 0.5
Request = tuple[bytes, np.ndarray | int]
"""The body, and the boxes or the status that it must get."""


def predict_rate(model_dir: Path, images: list[Path], seconds: float) -> float:
    """Images a second of `predict`'s loop, without drawing or saving, at its best batch size."""
    rates = []
    for batch_size in (1, 4):
        predictor = Predictor.from_export(model_dir, batch_size=batch_size)
        list(predictor.predict(images[:8]))
        start = time.perf_counter()
        for count, _ in enumerate(predictor.predict(itertools.cycle(images)), 1):
            if (elapsed := time.perf_counter() - start) > seconds / 2:
                rates.append(count / elapsed)
                break
    return max(rates)


def bad_requests(photo: bytes) -> list[Request]:
    huge = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sIIB8x", 13, b"IHDR", 50_000, 50_000, 8)
    noise = random.Random(0).randbytes(100_000)
    return [(b"", 400), (noise, 400), (photo[: len(photo) // 2], 400), (huge, 413)]


async def client(
    port: int, good: list[Request], end: float, seed: int, outcomes: Counter[str]
) -> None:
    """It speaks HTTP itself, since a library would take more of the cores from the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    rng, bad = random.Random(seed), bad_requests(good[0][0])
    while time.perf_counter() < end:
        body, expected = rng.choice(bad if rng.random() < 0.1 else good)
        start = f"POST /predict?threshold={THRESHOLD} HTTP/1.1\r\nHost: localhost\r\n"
        writer.write(f"{start}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        length = int(re.findall(r"content-length: (\d+)", head)[0])
        status, reply = int(head.split()[1]), json.loads(await reader.readexactly(length))
        if isinstance(expected, int):
            outcomes["refused" if status == expected else "wrong"] += 1
        else:
            boxes = np.reshape([one["box"] for one in reply.get("detections", ())], (-1, 4))
            is_own = boxes.shape == expected.shape and np.allclose(boxes, expected, atol=0.05)
            outcomes["good" if status == 200 and is_own else "wrong"] += 1
    writer.close()


async def load(
    port: int, server: psutil.Process, good: list[Request], args: argparse.Namespace
) -> tuple[Counter[str], list[int]]:
    """The outcomes, and the server's largest memory in each tenth of the time, in MB."""
    outcomes: Counter[str] = Counter()
    end = time.perf_counter() + args.seconds
    clients = asyncio.gather(*(client(port, good, end, n, outcomes) for n in range(args.clients)))
    memory = []
    for left in reversed(range(100)):
        await asyncio.sleep(end - left * args.seconds / 100 - time.perf_counter())
        memory.append(server.memory_info().rss >> 20)
    await clients
    return outcomes, np.reshape(memory, (10, 10)).max(axis=1).tolist()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model_dir", type=Path, required=True)
    parser.add_argument("--image_dir", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--clients", type=int, default=32)
    args, server_flags = parser.parse_known_args()
    images = find_images(args.image_dir)[:40]
    results = Predictor.from_export(args.model_dir).predict(images)
    good = [(one.source.read_bytes(), one.above(THRESHOLD).boxes) for one in results]

    before = predict_rate(args.model_dir, images, args.seconds / 6)
    command = [sys.executable, "-m", "ppdet_lite", "serve", "--model_dir", args.model_dir]
    with subprocess.Popen([*command, "--port=0", *server_flags], stdout=subprocess.PIPE) as server:
        try:
            line = next(line for line in server.stdout if b"Listening" in line)
            start, process = time.perf_counter(), psutil.Process(server.pid)
            outcomes, memory = asyncio.run(load(int(line.split(b":")[-1]), process, good, args))
            rate = outcomes["good"] / (time.perf_counter() - start)
        finally:
            server.terminate()
    after = predict_rate(args.model_dir, images, args.seconds / 6)

    share = rate / np.mean([before, after])
    print(f"{outcomes['good']} good, {outcomes['refused']} refused, {outcomes['wrong']} wrong")
    print(f"Memory in each tenth of the time, MB: {memory}")
    print(f"Images a second: predict {before:.1f} and {after:.1f}, serve {rate:.1f} ({share:.0%})")
    return int(outcomes["wrong"] > 0 or memory[-1] > 1.1 * max(memory[:3]) or share < 0.85)


if __name__ == "__main__":
    sys.exit(main())
