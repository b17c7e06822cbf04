"""An exponential moving average of a model's weights and normalisation statistics."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, get_args

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor, nn

from ppdet_lite.errors import CheckpointError, ConfigError, did_you_mean
from ppdet_lite.optim.flat import flat_float32

DecayType = Literal["threshold", "exponential", "normal"]

_HALF_TYPES = (paddle.float16, paddle.bfloat16)
_STATISTICS = ("_mean", "_variance")
_EXPONENTIAL_RAMP_STEPS = 2000


class ModelEMA:
    """The average is one float32 vector, in which the weights of all updates always sum to 1.

    So it needs no correction when it is read, and what is saved is what is used.
    """

    def __init__(
        self,
        model: nn.Layer,
        decay: float = 0.9998,
        decay_type: DecayType = "threshold",
        cycle_epoch: int = -1,
        black_list: Sequence[str] | None = None,
        filter_no_grad: bool = False,
    ) -> None:
        if decay_type not in get_args(DecayType):
            hint = did_you_mean(decay_type, get_args(DecayType))
            raise ConfigError(f"There is no ema_decay_type '{decay_type}'.{hint}")
        if not 0 <= decay < 1:
            raise ConfigError(f"ema_decay must be at least 0 and under 1, not {decay}.")
        self.decay = decay
        self.decay_type = decay_type
        self.cycle_epoch = cycle_epoch
        self._model = model
        self._live = _averaged_tensors(model, black_list or (), filter_no_grad)
        self._average: Tensor | None = None
        self._kept: Tensor | None = None
        self._updates = 0
        self._mass = 0.0  # what a plain average of ones, started at zero, would have reached

    def update(self, model: nn.Layer) -> None:
        """Take in the weights after an optimizer step."""
        if model is not self._model:
            self._model, state = model, model.state_dict()
            self._live = {name: state[name] for name in self._live}
        share = self._count_update()
        if not self._live:
            return
        with paddle.no_grad():
            current = flat_float32(self._live.values())
            if self._average is None or share == 1:
                self._average = current
            else:
                self._average.add_(current.subtract_(self._average).scale_(share))
            if self._kept is not None:
                self._average.multiply_(self._kept)

    def keep_only(self, masks: Mapping[str, NDArray[np.bool_]]) -> None:
        """From now on, the average of each named tensor is zero wherever its mask is false."""
        if not masks or not self._live:
            return
        pieces = [masks.get(name, np.ones(t.shape, bool)).ravel() for name, t in self._live.items()]
        self._kept = paddle.to_tensor(np.concatenate(pieces).astype(np.float32))
        if self._average is not None:
            self._average.multiply_(self._kept)

    def end_epoch(self, epoch: int) -> None:
        """After each `cycle_epoch` epochs (`epoch` counts from 0), the next update starts anew."""
        if self.cycle_epoch > 0 and (epoch + 1) % self.cycle_epoch == 0:
            self._updates, self._mass = 0, 0.0

    def weights(self, model: nn.Layer) -> dict[str, NDArray[Any]]:
        """The model's whole state, with the average in place of each tensor that has one."""
        averages = self._arrays()
        return {
            name: averages[name] if name in averages else _array(tensor)
            for name, tensor in model.state_dict().items()
        }

    @contextmanager
    def applied(self, model: nn.Layer) -> Iterator[None]:
        """Inside, the model holds `weights(model)`; afterwards, exactly what it held before."""
        tensors = model.state_dict()
        originals = {name: tensor.detach().clone() for name, tensor in tensors.items()}
        try:
            for name, array in self.weights(model).items():
                tensors[name].set_value(paddle.to_tensor(array).astype(tensors[name].dtype))
            yield
        finally:
            for name, original in originals.items():
                tensors[name].set_value(original)

    def state_dict(self) -> dict[str, Any]:
        return {"average": self._arrays(), "updates": self._updates, "mass": self._mass}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._set_average(state["average"])
        self._updates, self._mass = int(state["updates"]), float(state["mass"])

    def start_from(self, weights: Mapping[str, NDArray[Any]], updates: int) -> None:
        """Go on from a finished average of that many updates, such as a `.pdparams` holds."""
        self._set_average(weights)
        self._updates, self._mass = 0, 0.0
        for _ in range(updates):
            self._count_update()

    def _count_update(self) -> float:
        """Advance by one update, and return its share of the new average."""
        decay, earlier = self.decay, self._updates
        if self.decay_type == "threshold":
            decay = min(decay, (1 + earlier) / (10 + earlier))
        elif self.decay_type == "exponential":
            decay *= 1 - math.exp(-(earlier + 1) / _EXPONENTIAL_RAMP_STEPS)
        self._updates += 1
        self._mass = decay * self._mass + (1 - decay)
        return (1 - decay) / self._mass

    def _arrays(self) -> dict[str, NDArray[Any]]:
        if self._average is None:
            return {}
        ends = np.cumsum([math.prod(tensor.shape) for tensor in self._live.values()])
        pieces = np.split(self._average.numpy(), ends[:-1])
        return {
            name: piece.reshape(tensor.shape)
            for (name, tensor), piece in zip(self._live.items(), pieces, strict=True)
        }

    def _set_average(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """A tensor that `arrays` lacks starts from its live value."""
        pieces = []
        for name, tensor in self._live.items():
            array = arrays[name] if name in arrays else _array(tensor)
            if (list(array.shape) or [1]) != (list(tensor.shape) or [1]):
                raise CheckpointError(
                    f"The average of {name} is {list(array.shape)} in the checkpoint and "
                    f"{list(tensor.shape)} in the model. Resume with the config that the run was "
                    "started with."
                )
            pieces.append(array.astype(np.float32).ravel())
        self._average = paddle.to_tensor(np.concatenate(pieces)) if arrays and pieces else None


def _averaged_tensors(
    model: nn.Layer, black_list: Sequence[str], filter_no_grad: bool
) -> dict[str, Tensor]:
    """The tensors to average, those of one type side by side."""
    frozen = {
        name
        for name, parameter in model.named_parameters()
        if filter_no_grad and parameter.stop_gradient and not name.endswith(_STATISTICS)
    }
    chosen = [
        (name, tensor)
        for name, tensor in model.state_dict().items()
        if paddle.is_floating_point(tensor)
        and name not in frozen
        and not any(text in name for text in black_list)
    ]
    return dict(sorted(chosen, key=lambda item: str(item[1].dtype)))


def _array(tensor: Tensor) -> NDArray[Any]:
    return (tensor.astype("float32") if tensor.dtype in _HALF_TYPES else tensor).numpy()
