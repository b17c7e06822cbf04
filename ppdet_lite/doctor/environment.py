"""Describe the installation and the machine, as pairs of a subject and its status."""

from __future__ import annotations

import os
import platform
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import psutil

from ppdet_lite import __version__
from ppdet_lite.cuda import GpuError, explain_unused_gpu, require_working_gpu
from ppdet_lite.cuda.driver import dotted, find_driver
from ppdet_lite.cuda.wheels import advice_for_this_machine
from ppdet_lite.errors import UserError, counted

_CORE = ("numpy", "opencv-python-headless", "pillow", "pycocotools")
_EXTRAS = {
    "train": ("hotcoco", "visualdl", "onnx", "paddle2onnx"),
    "onnx": ("onnxruntime", "onnxruntime-gpu"),
    "openvino": ("openvino",),
    "hub": ("huggingface_hub", "safetensors"),
    "s3": ("s3fs",),
    "tensorboard": ("tensorboardX",),
    "serve": ("fastapi", "uvicorn"),
    "video": ("av",),
    "albumentations": ("albumentations",),
}
_GIB = 2**30


def versions() -> Iterator[tuple[str, str]]:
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


def machine() -> Iterator[tuple[str, str]]:
    from ppdet_lite.machine import default_compute_threads, usable_cores

    threads = counted(default_compute_threads(), "compute thread")
    yield (
        "Cores",
        f"{usable_cores()} usable of {os.cpu_count()}; {threads}",
    )
    memory = psutil.virtual_memory()
    yield "Memory", f"{memory.available / _GIB:.1f} GiB free of {memory.total / _GIB:.1f}"
    if Path("/dev/shm").is_dir():
        free = shutil.disk_usage("/dev/shm").free / _GIB
        yield "Shared memory", f"{free:.1f} GiB free. NCCL uses it; the data loader does not"
    if driver := find_driver():
        yield "NVIDIA driver", f"{driver.version}, for CUDA {dotted(driver.cuda)} and earlier"
        yield "NVIDIA cards", ", ".join(map(str, driver.cards))


def paddle_build() -> Iterator[tuple[str, str]]:
    """This imports Paddle, which may crash if its installation is broken."""
    from ppdet_lite.paddle_api import load_paddle

    try:
        paddle = load_paddle()
    except UserError as error:
        remedy = advice_for_this_machine() or error
        yield "Paddle", f"not installed, so only ONNX exports can be run. {remedy}"
        return
    from ppdet_lite.hardware.device import gpu_count, use_threads
    from ppdet_lite.machine import default_compute_threads
    from ppdet_lite.modeling import ops

    build = f"CUDA {paddle.version.cuda()}" if paddle.is_compiled_with_cuda() else "the CPU"
    yield "Paddle", f"{paddle.__version__}, built for {build}"
    gpus = [paddle.device.cuda.get_device_properties(index) for index in range(gpu_count())]
    found = ", ".join(f"{gpu.name} ({gpu.total_memory / _GIB:.0f} GiB)" for gpu in gpus)
    yield "GPUs", found or f"none. {explain_unused_gpu() or ''}".strip(". ")
    use_threads(default_compute_threads())
    yield "CPU kernels", ops.kernel_status()
    is_on = os.environ.get("MKL_DEBUG_CPU_TYPE") == "5"
    yield "MKL's AVX2 path", "forced on" if is_on else "not forced: only AMD processors need that"
    if gpus:
        try:
            require_working_gpu()
            yield "GPU test", "a small convolution is right. `doctor --gpu` checks the models"
        except GpuError as error:
            yield "GPU test", f"failed. {error}"
