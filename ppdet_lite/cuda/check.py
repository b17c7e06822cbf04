"""Test a GPU before it is used, and explain why Paddle does not find one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ppdet_lite.cuda.driver import Card, dotted, find_driver
from ppdet_lite.cuda.wheels import installation_advice
from ppdet_lite.errors import UserError
from ppdet_lite.paddle_api import load_paddle, use_dynamic_mode

NO_CARD = "No NVIDIA card is visible. Check CUDA_VISIBLE_DEVICES, and that nvidia-smi lists one."

# By Paddle's version and CUDA's, for wheels that cannot list their architectures.
_KNOWN_ARCHITECTURES = {("2.6.2", "11.8"): (61, 70, 75, 80, 86)}


class GpuError(UserError):
    """Paddle finds a GPU, but does not work on it."""


@cache
def require_working_gpu(index: int = 0, use_cpu: str = "-o use_gpu=false") -> None:
    """Raise GpuError unless Paddle computes correctly on this GPU. It advises `use_cpu`."""
    paddle = load_paddle()
    properties = paddle.device.cuda.get_device_properties(index)
    card = Card(properties.name, (properties.major, properties.minor))
    try:
        # Paddle may abort the process where the wheel does not fit, so that is ruled out first.
        fault = _incompatibility(card) or convolution_fault(f"gpu:{index}")
    except Exception as error:  # Paddle turns CUDA's errors into many built-in types
        if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
            raise GpuError(
                f"GPU {index}, {card}, has no free memory. End the programs that nvidia-smi lists, "
                f"choose another with CUDA_VISIBLE_DEVICES, or pass {use_cpu}."
            ) from None
        fault = f"a small convolution fails with '{_main_line(error)}'"
    if fault:
        driver = find_driver()
        advice = installation_advice(card, driver.cuda if driver else None)
        raise GpuError(
            f"Paddle {paddle.__version__} for CUDA {paddle.version.cuda()} does not work on GPU "
            f"{index}, {card}: {fault}. {advice}\nTo use the CPU instead, pass {use_cpu}."
        )


def explain_unused_gpu() -> str | None:
    """For a Paddle that finds no GPU: why, and the remedy. None if there is no card to find."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    if is_hidden or not (driver := find_driver()):
        return None
    paddle, card = load_paddle(), driver.cards[0]
    if not paddle.is_compiled_with_cuda():
        cause = "this Paddle is built for the CPU"
    elif int((cuda := paddle.version.cuda()).partition(".")[0]) > driver.cuda[0]:
        cause = f"this Paddle needs CUDA {cuda}, and the driver runs only {dotted(driver.cuda)}"
    else:
        return f"This machine has {card}, but CUDA does not find it. Check CUDA_VISIBLE_DEVICES."
    return f"This machine has {card}, but {cause}. {installation_advice(card, driver.cuda)}"


def convolution_fault(device: str) -> str | None:
    """Run cuDNN, cuBLAS and a kernel of Paddle's own. TF32 is exact on such small integers."""
    paddle, rng = load_paddle(), np.random.default_rng(0)
    shapes = (1, 8, 10, 10), (8, 8, 3, 3), (8, 8)
    image, kernel, matrix = (rng.integers(-2, 3, shape).astype(np.float32) for shape in shapes)
    windows = sliding_window_view(image, (3, 3), axis=(2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, kernel).clip(0) @ matrix
    use_dynamic_mode()
    previous = paddle.get_device()
    try:
        paddle.set_device(device)
        features = paddle.nn.functional.conv2d(paddle.to_tensor(image), paddle.to_tensor(kernel))
        actual = paddle.matmul(features.clip(min=0), paddle.to_tensor(matrix)).numpy()
    finally:
        paddle.set_device(previous)
    is_right = np.allclose(actual, expected, rtol=0, atol=2)  # Winograd's algorithm is not exact
    return None if is_right else "a small convolution gives a wrong result"


def _incompatibility(card: Card) -> str | None:
    """A kernel runs on cards of its own major version, from its minor version up."""
    major, minor = card.capability
    built = [divmod(int(number), 10) for number in _architectures()]
    if built and not any((major, 0) <= one <= (major, minor) for one in built):
        return f"it has kernels only for {', '.join(map(dotted, built))}"
    if (load_paddle().device.get_cudnn_version() or -1) < 0:  # None at first, and -1 after that
        return "it cannot load cuDNN"
    return None


def _architectures() -> Sequence[int]:
    """Empty if unknown."""
    version = load_paddle().version
    if hasattr(version, "cuda_archs"):
        return version.cuda_archs() or ()
    return _KNOWN_ARCHITECTURES.get((version.full_version, version.cuda()), ())


def _main_line(error: Exception) -> str:
    """Paddle's message comes after its C++ stack trace."""
    lines = str(error).rpartition("Error Message Summary:")[2].strip("-\n ").splitlines()
    return lines[0].strip()[:300] if lines else type(error).__name__
