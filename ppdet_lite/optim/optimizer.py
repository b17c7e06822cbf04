"""A wrapper of Paddle's optimizer: fused gradient clipping, and state keyed by attribute path."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor, _C_ops
from paddle.base.framework import default_main_program
from paddle.base.layer_helper import LayerHelper

from ppdet_lite.optim.tensors import check_saved_shape, flat_float32

logger = logging.getLogger(__name__)

_MASTER = "master_weight"


class _Slot(NamedTuple):
    """One tensor of a parameter's optimizer state, such as its `velocity`."""

    path: str
    kind: str
    tensor: Tensor

    @property
    def key(self) -> str:
        return f"{self.path}/{self.kind}"


class Optimizer:
    """Call `step` on `self.paddle`, which a strategy or AMP may replace with its own wrapper.

    Under AMP O2, read or load the state only after `paddle.amp.decorate`, and after the weights.
    """

    def __init__(
        self,
        optimizer: Any,
        parameters: Mapping[str, Tensor],
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        self.paddle = optimizer
        self.parameters = list(parameters.values())
        self._unwrapped = optimizer
        self._by_path = dict(parameters)
        self._clip_norm = clip_norm
        self._clip_value = clip_value

    def set_rate(self, learning_rate: float) -> None:
        self._unwrapped.set_lr(float(learning_rate))

    def clip_and_measure(self) -> Tensor:
        """Clip the gradients in place, and return their global norm before clipping.

        The norm is not finite if any gradient is not.
        """
        by_dtype = defaultdict(list)
        for parameter in self.parameters:
            if (gradient := parameter.grad) is not None:
                by_dtype[gradient.dtype].append(gradient)
        gradients = [gradient for same_dtype in by_dtype.values() for gradient in same_dtype]
        if not gradients:
            return paddle.zeros([], "float32")
        with paddle.no_grad():
            flat = flat_float32(gradients)
            norm = flat.multiply_(flat).sum().sqrt()
            if self._clip_norm is not None:
                excess = (norm / self._clip_norm).clip(min=1).reshape([1])
                for same_dtype in by_dtype.values():
                    # AMP's op is the only one that divides a whole list of tensors at once.
                    _C_ops.check_finite_and_unscale_(same_dtype, excess)
            elif self._clip_value is not None:
                for gradient in gradients:
                    gradient.clip_(-self._clip_value, self._clip_value)
        return norm

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of the moments and master weights, as `backbone.conv.weight/velocity`."""
        return {slot.key: slot.tensor.numpy() for slot in self._slots()}

    def load_state_dict(self, state: Mapping[str, NDArray[Any]]) -> None:
        if missing := self._restore(state):
            logger.warning(
                "The checkpoint lacks %d of the optimizer's tensors, such as %s. They are reset.",
                len(missing),
                missing[0],
            )

    def load_paddledetection_state(
        self, pdopt: Mapping[str, Any], structured_names: Mapping[str, str]
    ) -> list[str]:
        """Restore from a `.pdopt`, and return the keys that are missing from it.

        `structured_names` is the `generated_names` of the weights saved with it.
        """
        saved = {
            re.sub(r"_fp32_master_\d+|_\d+$", "", name): value for name, value in pdopt.items()
        }
        saved |= {f"{name}_{_MASTER}": v for name, v in pdopt.get("master_weights", {}).items()}
        state = {}
        for slot in self._slots():
            value = saved.get(f"{structured_names.get(slot.path)}_{slot.kind}")
            if value is not None:
                state[slot.key] = value[1] if isinstance(value, tuple) else value
        return self._restore(state)

    def _restore(self, state: Mapping[str, NDArray[Any]]) -> list[str]:
        slots = list(self._slots())
        present = [(slot, state[slot.key]) for slot in slots if slot.key in state]
        for slot, saved in present:
            check_saved_shape(f"The optimizer's {slot.key}", np.shape(saved), slot.tensor.shape)
        for slot, saved in present:
            value = paddle.to_tensor(np.reshape(saved, slot.tensor.shape))
            slot.tensor.set_value(value.astype(slot.tensor.dtype))
        for slot in slots:
            if slot.kind == _MASTER and slot.key not in state:  # saved without AMP O2
                slot.tensor.set_value(self._by_path[slot.path].detach().astype("float32"))
        return [slot.key for slot in slots if slot.key not in state and slot.kind != _MASTER]

    def _slots(self) -> Iterator[_Slot]:
        """All state tensors. Paddle would create them only at the first step."""
        optimizer = self._unwrapped
        optimizer.helper = LayerHelper(type(optimizer).__name__)
        with paddle.no_grad():
            optimizer._create_accumulators(default_main_program().global_block(), self.parameters)
        for path, parameter in self._by_path.items():
            owner = optimizer._master_weights.get(parameter.name, parameter)
            if owner is not parameter:
                yield _Slot(path, _MASTER, owner)
            for kind, by_name in optimizer._accumulators.items():
                yield _Slot(path, kind, by_name[owner.name])
