"""Mixed precision: autocast, half-precision weights and the loss scaler."""

from __future__ import annotations

import logging
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle
from paddle import Tensor, nn

from ppdet_lite import paddle_api
from ppdet_lite.config.settings import AmpSettings
from ppdet_lite.optim import Optimizer

logger = logging.getLogger(__name__)


class Precision:
    """Plain float32 unless AMP is asked for and there is a GPU. Only float16 needs a scaler."""

    def __init__(self, settings: AmpSettings, on_gpu: bool) -> None:
        if settings.amp and not on_gpu:
            logger.warning("AMP needs a GPU. Using float32.")
        self._settings = settings
        self._enabled = settings.amp and on_gpu
        self._scaler: Any = None
        if self._enabled and settings.amp_dtype == "float16":
            self._scaler = paddle.amp.GradScaler(
                init_loss_scaling=settings.init_loss_scaling, decr_every_n_nan_or_inf=1
            )

    @property
    def has_master_gradients(self) -> bool:
        return self._enabled and self._settings.amp_level == "O2" and self._settings.master_grad

    def decorate(self, model: nn.Layer, optimizer: Optimizer) -> None:
        """At O2, cast the weights to half precision; the optimizer keeps float32 copies."""
        if self._enabled and self._settings.amp_level == "O2":
            _, optimizer.paddle = paddle.amp.decorate(
                models=model,
                optimizers=optimizer.paddle,
                level="O2",
                dtype=self._settings.amp_dtype,
                master_weight=True,
                master_grad=self._settings.master_grad,
            )

    def autocast(self) -> AbstractContextManager[Any]:
        if not self._enabled:
            return nullcontext()
        return paddle.amp.auto_cast(
            custom_white_list=self._settings.custom_white_list,
            custom_black_list=self._settings.custom_black_list,
            level=self._settings.amp_level,
            dtype=self._settings.amp_dtype,
        )

    @property
    def loss_scale(self) -> Tensor | None:
        """A tensor of shape [1] on the device, or None without a scaler."""
        return paddle_api.loss_scale(self._scaler) if self._scaler else None

    def scale(self, loss: Tensor) -> Tensor:
        """Call this under `autocast`: outside it, Paddle's scaler turns itself off."""
        return self._scaler.scale(loss) if self._scaler else loss

    def unscale(self, optimizer: Optimizer) -> None:
        if self._scaler:
            self._scaler.unscale_(optimizer.paddle)

    def update(self, overflowed: bool) -> None:
        """`overflowed` is known on the host already, which saves a copy from the device."""
        if self._scaler:
            paddle_api.update_scaler(self._scaler, overflowed)

    def state_dict(self) -> dict[str, Any]:
        return dict(self._scaler.state_dict()) if self._scaler else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._scaler and state:
            self._scaler.load_state_dict(state)
