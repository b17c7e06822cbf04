"""CPU latency from image file to boxes: our backends against PaddleDetection's deploy script.

    python benchmarks/deployment.py PaddleDetection its/venv/bin/python \\
        picodet/picodet_s_320_coco_lcnet.yml picodet_s_320_coco_lcnet.pdparams --images DIR

Each side exports the same weights with the same config, which is one of PaddleDetection's. The
sides then alternate on the same files, one image at a time and with the same number of threads.
The median round is reported. On an AMD processor ppdet_lite sets MKL_DEBUG_CPU_TYPE=5. That helps
PaddleDetection too, so it is measured with and without.

Use trained weights. Random ones pass so many boxes to Paddle's NMS that it dominates the time.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_lite.datasets import find_images
from ppdet_lite.runtime.comparison import Difference, compare_detections
from ppdet_lite.structures import Detections

_MKL_FLAG = "MKL_DEBUG_CPU_TYPE"


def export(args: argparse.Namespace) -> dict[str, Path]:
    """Export with each exporter, and return the folders. Exports already in --work are reused."""
    config = args.checkout / "configs" / args.config
    ours = [sys.executable, "-m", "ppdet_lite", "export", "--format"]
    commands = {
        "theirs": [args.python, "tools/export_model.py"],
        "paddle": [*ours, "paddle"],
        "onnx": [*ours, "onnx"],
    }
    folders = {name: args.work.absolute() / name / config.stem for name in commands}
    for name, folder in folders.items():
        if not any(folder.glob("model.*")):
            flags = ["-c", config, "--output_dir", folder.parent]
            overrides = ["-o", "use_gpu=false", f"weights={args.weights.absolute()}", *args.opt]
            command = [*commands[name], *flags, *overrides]
            subprocess.run(command, cwd=args.checkout, stdout=sys.stderr, check=True)
    return folders


def measure(args: argparse.Namespace, folders: dict[str, Path], images: list[Path]) -> None:
    theirs = [args.python, args.checkout, folders["theirs"]]
    sides = {
        "PaddleDetection": (theirs, {}),
        f"PaddleDetection, {_MKL_FLAG}=5": (theirs, {_MKL_FLAG: "5"}),
        "ppdet_lite, Paddle": ([sys.executable, "ours", folders["paddle"]], {}),
        "ppdet_lite, Paddle with oneDNN": ([sys.executable, "ours+onednn", folders["paddle"]], {}),
        "ppdet_lite, ONNX Runtime": ([sys.executable, "ours", folders["onnx"]], {}),
    }
    environment = {key: value for key, value in os.environ.items() if key != _MKL_FLAG}
    environment["OMP_NUM_THREADS"] = str(args.threads)
    script = Path(__file__).with_name("deployment_side.py")
    processes, found = {}, {}
    with ExitStack() as running:
        for name, ((python, *arguments), variables) in sides.items():
            processes[name] = running.enter_context(
                subprocess.Popen(
                    [python, script, *arguments, str(args.threads), *images],
                    env=environment | variables,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            found[name] = group_by_image(read_reply(processes[name]), len(images))
        rounds = [[time_one_pass(one) for one in processes.values()] for _ in range(args.rounds)]
    medians = 1000 * np.median(rounds, axis=0) / len(images)
    print(f"{'ms per image':<40}{'wall':>8}{'CPU':>8}{'speed':>14}  boxes against the first row")
    for name, (wall, cpu) in zip(sides, medians, strict=True):
        speed = f"{medians[0][0] / wall:.2f}x {medians[0][1] / cpu:.2f}x"
        gap = Difference.largest(map(compare_detections, found["PaddleDetection"], found[name]))
        print(f"{name:<40}{wall:8.1f}{cpu:8.1f}{speed:>14}  {gap}", flush=True)


def read_reply(process: subprocess.Popen[str]) -> Any:
    for line in process.stdout or ():
        if line.startswith(("[]", "[{", *(f"[{digit}" for digit in range(10)))):
            return json.loads(line)
    sys.exit(f"One side ended early, with the status {process.wait()}.")


def time_one_pass(process: subprocess.Popen[str]) -> list[float]:
    print(file=process.stdin, flush=True)
    return read_reply(process)


def group_by_image(records: list[dict[str, Any]], images: int) -> list[Detections]:
    """The sides number classes differently, so only boxes and scores are compared."""
    table = np.array([[one["image_id"], one["score"], *one["bbox"]] for one in records])
    table = table.reshape(-1, 6)
    table[:, 4:] += table[:, 2:4]
    parts = [table[table[:, 0] == image] for image in range(images)]
    return [Detections(0, part[:, 2:], part[:, 1], np.zeros(len(part), int)) for part in parts]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("checkout", type=lambda text: Path(text).absolute(), help="PaddleDetection's folder")
    add("python", type=lambda text: Path(text).absolute(), help="the interpreter that runs it")
    add("config", help="a file under its configs/")
    add("weights", type=Path)
    add("-o", "--opt", nargs="*", default=[], metavar="KEY=VALUE", help="for both exporters")
    add("--images", type=Path, required=True, help="a folder")
    add("--count", type=int, default=10, help="how many of its images (default: 10)")
    add("--rounds", type=int, default=5)
    add("--threads", type=int, default=1)
    add("--work", type=Path, default="output/deployment", help="where the exports go")
    args = parser.parse_args()
    images = find_images(args.images)[: args.count]
    folders = export(args)
    print(f"{args.config}: {len(images)} images, {args.rounds} rounds, {args.threads} thread(s)")
    measure(args, folders, images)


if __name__ == "__main__":
    main()
