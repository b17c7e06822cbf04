"""`ppdet-lite doctor`"""

from __future__ import annotations

import os
import platform
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib import metadata
from itertools import chain
from pathlib import Path

import psutil

from ppdet_lite import __version__
from ppdet_lite.errors import UserError

_CORE = ("numpy", "opencv-python-headless", "pillow", "hotcoco", "visualdl")
_EXTRAS = {
    "onnx": ("onnxruntime", "paddle2onnx"),
    "hub": ("huggingface_hub", "safetensors"),
    "s3": ("s3fs",),
    "tensorboard": ("tensorboardX",),
    "video": ("av",),
}
_GIB = 2**30


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run(args: Namespace) -> None:
    """Each line is printed at once, because importing a broken Paddle may crash."""
    for subject, status in chain(_versions(), _machine(), _paddle()):
        print(f"{subject:<18} {status}", flush=True)


def _versions() -> Iterator[tuple[str, str]]:
    yield "ppdet_lite", f"{__version__} in {Path(__file__).parents[1]}"
    yield "Python", f"{platform.python_version()} on {platform.platform()}"
    yield "Libraries", ", ".join(map(_package_version, _CORE))
    for extra, packages in _EXTRAS.items():
        yield f"Extra {extra}", ", ".join(map(_package_version, packages))


def _package_version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"{package} is not installed"


def _machine() -> Iterator[tuple[str, str]]:
    from ppdet_lite.machine import default_compute_threads, usable_cores

    threads = default_compute_threads()
    yield "Cores", f"{usable_cores()} usable of {os.cpu_count()}; {threads} compute thread(s)"
    memory = psutil.virtual_memory()
    yield "Memory", f"{memory.available / _GIB:.1f} GiB free of {memory.total / _GIB:.1f}"
    if Path("/dev/shm").is_dir():
        free = shutil.disk_usage("/dev/shm").free / _GIB
        yield "Shared memory", f"{free:.1f} GiB free. NCCL uses it; the data loader does not"


def _paddle() -> Iterator[tuple[str, str]]:
    from ppdet_lite.paddle_api import load_paddle

    try:
        paddle = load_paddle()
    except UserError as error:
        yield "Paddle", f"not installed, so only ONNX exports can be run. {error}"
        return
    from ppdet_lite.engine.device import gpu_count, use_threads
    from ppdet_lite.machine import default_compute_threads
    from ppdet_lite.modeling import ops

    build = f"CUDA {paddle.version.cuda()}" if paddle.is_compiled_with_cuda() else "the CPU"
    yield "Paddle", f"{paddle.__version__}, built for {build}"
    gpus = [paddle.device.cuda.get_device_properties(index) for index in range(gpu_count())]
    yield "GPUs", ", ".join(f"{g.name} ({g.total_memory / _GIB:.0f} GiB)" for g in gpus) or "none"
    use_threads(default_compute_threads())
    yield "CPU kernels", ops.kernel_status()
    is_on = os.environ.get("MKL_DEBUG_CPU_TYPE") == "5"
    yield "MKL's AVX2 path", "forced on" if is_on else "not forced: only AMD processors need that"
