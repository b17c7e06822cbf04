"""Check the installed Paddle against the card."""

from __future__ import annotations

import paddle

from ppdet_lite.cuda import NO_CARD, GpuError, explain_unused_gpu, require_working_gpu
from ppdet_lite.cuda.check import convolution_fault
from ppdet_lite.doctor.checks import Outcome, Setup
from ppdet_lite.doctor.environment import paddle_build
from ppdet_lite.hardware.device import gpu_count


def check_wheel(setup: Setup) -> Outcome:
    for subject, status in paddle_build():
        print(f"{subject}: {status}")
    if setup.device == "cpu":
        if fault := convolution_fault("cpu"):
            return Outcome("failed", fault)
        return Outcome("ok", "a small convolution is right; there is no card to compare with")
    if not gpu_count():
        detail = (
            f"Paddle finds no GPU.\n{explain_unused_gpu() or NO_CARD}\n"
            "To run the same checks on the CPU, add --device cpu."
        )
        return Outcome("failed", detail, stops_checks=True)
    try:
        require_working_gpu(0, "--device cpu")
    except GpuError as error:
        return Outcome("failed", f"The GPU cannot be used.\n{error}", stops_checks=True)
    return Outcome(
        "ok",
        f"Paddle {paddle.__version__}, CUDA {paddle.version.cuda()} and cuDNN "
        f"{paddle.device.get_cudnn_version()} work on {paddle.device.cuda.get_device_name(0)}",
    )
