"""Mixed precision: autocast, half-precision weights and the loss scaler."""

from __future__ import annotations

import logging
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import paddle
from paddle import Tensor, nn

from ppdet_lite.config.settings import AmpSettings
from ppdet_lite.errors import ConfigError
from ppdet_lite.modeling.ops import bfloat16
from ppdet_lite.optim import Optimizer
from ppdet_lite.paddle_api import optimization

logger = logging.getLogger(__name__)

_FIRST_CAPABILITY = {"float16": (7, 0), "bfloat16": (8, 0)}
_WITHOUT_TENSOR_CORES = re.compile(r"GTX 16|\bMX[45]|\bT\d{3,4}\b")  # among capability 7.5

# The optimizers whose GPU kernels lack bfloat16, and those that take no float32 gradients at O2.
_WITHOUT_BFLOAT16 = ("Momentum", "RMSProp")
_WITHOUT_MASTER_GRADIENTS = ("SGD", "RMSProp")


def for_card(settings: AmpSettings, name: str, capability: tuple[int, int]) -> AmpSettings:
    """Turn AMP off where the GPU cannot run it and, under `amp: auto`, where it gains nothing."""
    if not settings.amp:
        return settings
    is_supported = capability >= _FIRST_CAPABILITY[settings.amp_dtype]
    if settings.amp == "auto":
        is_supported = is_supported and not _WITHOUT_TENSOR_CORES.search(name)
    elif not is_supported and settings.amp_dtype == "bfloat16":
        raise ConfigError(
            f"amp_dtype is bfloat16, which the {name} lacks: it needs compute capability 8.0. "
            "Pass -o amp_dtype=float16."
        )
    elif not is_supported:
        logger.warning("AMP needs compute capability 7.0, which the %s lacks. Using float32.", name)
    return settings if is_supported else replace(settings, amp=False)


class Precision:
    """Plain float32 unless AMP is asked for. Only a GPU's float16 needs a scaler.

    On a CPU it takes `amp: true`, and is for training's convolutions, in bfloat16.
    """

    def __init__(self, settings: AmpSettings, on_gpu: bool) -> None:
        is_asked_of_cpu = settings.amp is True and not on_gpu
        self._on_cpu = is_asked_of_cpu and bfloat16.is_available()
        if is_asked_of_cpu and not self._on_cpu:
            logger.warning(
                "AMP needs a GPU, or the CPU kernels and a processor with AMX or AVX-512 BF16. "
                "Using float32."
            )
        self.settings = settings
        self._enabled = bool(settings.amp) and on_gpu
        self._has_half_weights = False
        self._scaler: Any = None
        if self._enabled and settings.amp_dtype == "float16":
            self._scaler = paddle.amp.GradScaler(
                init_loss_scaling=settings.init_loss_scaling, decr_every_n_nan_or_inf=1
            )

    def __str__(self) -> str:
        if self._on_cpu:
            return "bfloat16 mixed precision"
        return f"{self.settings.amp_dtype} mixed precision" if self._enabled else "float32"

    @property
    def has_master_gradients(self) -> bool:
        return self._enabled and self.settings.amp_level == "O2" and self.settings.master_grad

    @property
    def falls_back_on_float32(self) -> bool:
        """Whether a step that float16 cannot hold is repeated. That needs float32 weights."""
        return self.settings.amp == "auto" and bool(self._scaler) and not self._has_half_weights

    def decorate(self, model: nn.Layer, optimizer: Optimizer) -> None:
        """At O2, cast the weights to half precision; the optimizer keeps float32 copies."""
        if self._enabled and self.settings.amp_level == "O2":
            self._check_optimizer(type(optimizer.paddle).__name__)
            self._has_half_weights = True
            _, optimizer.paddle = paddle.amp.decorate(
                models=model,
                optimizers=optimizer.paddle,
                level="O2",
                dtype=self.settings.amp_dtype,
                master_weight=True,
                master_grad=self.settings.master_grad,
            )

    def _check_optimizer(self, name: str) -> None:
        if self.settings.amp_dtype == "bfloat16" and name in _WITHOUT_BFLOAT16:
            raise ConfigError(
                f"Paddle's {name} cannot update bfloat16 weights, which amp_level O2 makes. Pass "
                "-o amp_level=O1, -o amp_dtype=float16 or -o OptimizerBuilder.optimizer.type=AdamW."
            )
        if self.settings.master_grad and name in _WITHOUT_MASTER_GRADIENTS:
            raise ConfigError(
                f"Paddle's {name} cannot apply float32 gradients to half-precision weights. Pass "
                "-o master_grad=false, -o amp_level=O1 or -o OptimizerBuilder.optimizer.type=AdamW."
            )

    def inference_autocast(self) -> AbstractContextManager[Any]:
        """Under `amp: auto` and on a CPU, evaluation and prediction are float32, as exports are."""
        is_mixed = self.settings.amp is True or self._has_half_weights
        return self.autocast() if is_mixed and not self._on_cpu else nullcontext()

    def autocast(self) -> AbstractContextManager[Any]:
        if not self._enabled:
            return bfloat16.autocast() if self._on_cpu else nullcontext()
        # Depthwise convolution stays off the white list: its half kernels sum in half precision.
        return paddle.amp.auto_cast(
            custom_white_list=self.settings.custom_white_list,
            custom_black_list=self.settings.custom_black_list,
            level=self.settings.amp_level,
            dtype=self.settings.amp_dtype,
        )

    @property
    def loss_scale(self) -> Tensor | None:
        """A tensor of shape [1] on the device, or None without a scaler."""
        return optimization.loss_scale(self._scaler) if self._scaler else None

    def scale(self, loss: Tensor) -> Tensor:
        """Call this under `autocast`: outside it, Paddle's scaler turns itself off."""
        return self._scaler.scale(loss) if self._scaler else loss

    def unscale(self, optimizer: Optimizer) -> None:
        if self._scaler:
            self._scaler.unscale_(optimizer.paddle)

    def update(self, overflowed: bool) -> None:
        """`overflowed` is known on the host already, which saves a copy from the device."""
        if self._scaler:
            optimization.update_scaler(self._scaler, overflowed)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._scaler.state_dict()) if self._scaler else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._scaler and state:
            self._scaler.load_state_dict(state)


FLOAT32 = Precision(AmpSettings(), on_gpu=False)
