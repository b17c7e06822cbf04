"""What a test may need that a machine may lack. Every skip names one of these."""

import os
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def _paddle():
    from ppdet_lite.paddle_api import load_paddle

    return load_paddle()


def _gpus():
    return _paddle().device.cuda.device_count() if _paddle().is_compiled_with_cuda() else 0


def _has_provider(name):
    import onnxruntime

    return f"{name}ExecutionProvider" in onnxruntime.get_available_providers()


def _onednn():
    from ppdet_lite.modeling.ops import onednn

    return onednn


def _has_kernels(*kinds):
    from ppdet_lite.modeling.ops import native

    return native._kernels().description in kinds


@cache
def unshare():
    """The command that makes namespaces here, if any does."""
    for words in (["unshare"], ["unshare", "--map-root-user"]) if shutil.which("unshare") else ():
        if subprocess.run([*words, "-nm", "true"], capture_output=True).returncode == 0:
            return words
    return None


NEEDS = {
    "avx2": ("the C kernels for AVX2", lambda: _has_kernels("avx2", "avx512")),
    "bfloat16": ("a processor with AMX or AVX-512 BF16", lambda: _onednn().bfloat16_instructions()),
    "browser": (
        "chromium and chromedriver",
        lambda: (
            shutil.which("chromedriver") and any(map(shutil.which, ("chromium", "google-chrome")))
        ),
    ),
    "cpp": (
        "CMake, and CMAKE_PREFIX_PATH with the libraries of deploy/cpp",
        lambda: shutil.which("cmake") and os.environ.get("CMAKE_PREFIX_PATH"),
    ),
    "gpu": ("a GPU", _gpus),
    "gpus": ("two GPUs", lambda: _gpus() > 1),
    "kernels": ("the compiled C kernels", lambda: _has_kernels("portable", "avx2", "avx512")),
    "linux": ("Linux", lambda: sys.platform == "linux"),
    "namespaces": ("Linux namespaces and ip", lambda: unshare() and shutil.which("ip")),
    "network": ("PPDET_LITE_TEST_NETWORK=1", lambda: os.environ.get("PPDET_LITE_TEST_NETWORK")),
    "no_gpu": ("a machine without a GPU", lambda: not _gpus()),
    "onednn": ("a Paddle with oneDNN", lambda: _onednn().library()),
    "onnx_gpu": ("onnxruntime-gpu", lambda: _has_provider("CUDA")),
    "other_paddle": (
        "PPDET_LITE_OTHER_PYTHON, a Python with the other major version of Paddle",
        lambda: os.environ.get("PPDET_LITE_OTHER_PYTHON"),
    ),
    "paddle3": ("Paddle 3", lambda: not _paddle().__version__.startswith("2.")),
    "profiler": (
        "a GPU, or a Paddle that is built for CPUs",
        lambda: _gpus() or not _paddle().is_compiled_with_cuda(),
    ),
    "python3.11": ("Python 3.11", lambda: sys.version_info >= (3, 11)),
    "pytorch": (
        "PPDET_LITE_TORCH_PYTHON, a Python with PyTorch",
        lambda: os.environ.get("PPDET_LITE_TORCH_PYTHON"),
    ),
    "rtsp": ("mediamtx, an RTSP server", lambda: shutil.which("mediamtx")),
    "shared": ("the folder ../shared", SHARED.is_dir),
    "tensorrt": (
        "a Paddle and an onnxruntime with TensorRT",
        lambda: any(_paddle().inference.get_trt_compile_version()) and _has_provider("Tensorrt"),
    ),
    "trackeval": ("TrackEval", lambda: find_spec("trackeval")),
}


def require(*names):
    """Skip unless the machine has these. `@pytest.mark.needs(...)` does the same."""
    for name in names:
        description, is_met = NEEDS[name]
        if not is_met():
            pytest.skip(f"needs {name}: {description}")
