"""The exponential moving average (EMA) of a model's weights and batch norm statistics."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, Literal, get_args

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import Tensor, nn

from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.modeling.ops import updates
from ppdet_lite.optim.flatten import Flattener
from ppdet_lite.optim.optimizer import check_saved_shape

DecayType = Literal["threshold", "exponential", "normal"]

_HALF_TYPES = (paddle.float16, paddle.bfloat16)
_NORM_STATISTICS = ("_mean", "_variance")
_EXPONENTIAL_RAMP_STEPS = 2000


class ModelEMA:
    """Keeps the EMA as one float32 vector, so that an update takes only a few kernels.

    Bias correction is part of each update, so the stored vector is the EMA as it is used.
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
        self._tensors = _tracked_tensors(model, black_list or (), filter_no_grad)
        self._by_dtype: list[dict[str, Tensor]] = []  # found at the first update
        self._flatten = Flattener()
        self._ema: Tensor | None = None
        self._mask: Tensor | None = None
        self._updates = 0
        self._correction = 0.0  # the bias correction: 1 minus the product of all decays so far

    def update(self, model: nn.Layer) -> None:
        """Update the EMA with the model's weights. Call it after each optimizer step."""
        if model is not self._model:
            self._model, state = model, model.state_dict()
            self._tensors = {name: state[name] for name in self._tensors}
            self._by_dtype = []
        weight = self._advance()
        if not self._tensors:
            return
        self._by_dtype = self._by_dtype or _split_by_dtype(self._tensors)
        tensors = list(self._tensors.values())
        with paddle.no_grad():
            if self._ema is None or weight == 1:
                self._ema = self._flatten(self._by_dtype)
            elif updates.accepts([self._ema, *tensors]):
                updates.lerp(self._ema, tensors, weight)
            else:
                self._ema.add_(self._flatten(self._by_dtype).subtract_(self._ema).scale_(weight))
            if self._mask is not None:
                self._ema.multiply_(self._mask)

    def set_masks(self, masks: Mapping[str, NDArray[np.bool_]]) -> None:
        """For pruning: keep the EMA of each named tensor at zero where its mask is false."""
        if not masks or not self._tensors:
            return
        pieces = [masks.get(name, np.ones(t.shape, bool)) for name, t in self._tensors.items()]
        self._mask = _to_vector(pieces)
        if self._ema is not None:
            self._ema.multiply_(self._mask)

    def end_epoch(self, epoch: int) -> None:
        """Every `cycle_epoch` epochs, restart the EMA at the next update. Epochs count from 0."""
        if self.cycle_epoch > 0 and (epoch + 1) % self.cycle_epoch == 0:
            self._updates, self._correction = 0, 0.0

    def weights(self, model: nn.Layer) -> dict[str, NDArray[Any]]:
        """The model's state dict as arrays, with the EMA in place of each tracked tensor."""
        ema = self._arrays()
        return {
            name: ema[name] if name in ema else _to_numpy(tensor)
            for name, tensor in model.state_dict().items()
        }

    @contextmanager
    def applied(self, model: nn.Layer) -> Iterator[None]:
        """Load the EMA weights into the model, and restore its own on exit."""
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
        return {"average": self._arrays(), "updates": self._updates, "mass": self._correction}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._set_ema(state["average"])
        self._updates, self._correction = int(state["updates"]), float(state["mass"])

    def start_from(self, weights: Mapping[str, NDArray[Any]], updates: int) -> None:
        """Resume from EMA weights alone, as in a `.pdparams`, after this many updates."""
        self._set_ema(weights)
        self._updates, self._correction = 0, 0.0
        for _ in range(updates):
            self._advance()

    def _advance(self) -> float:
        """Count one update, and return its bias-corrected weight in the EMA."""
        decay, count = self.decay, self._updates
        if self.decay_type == "threshold":
            decay = min(decay, (1 + count) / (10 + count))
        elif self.decay_type == "exponential":
            decay *= 1 - math.exp(-(count + 1) / _EXPONENTIAL_RAMP_STEPS)
        self._updates += 1
        self._correction = decay * self._correction + (1 - decay)
        return (1 - decay) / self._correction

    def _arrays(self) -> dict[str, NDArray[Any]]:
        if self._ema is None:
            return {}
        ends = np.cumsum([math.prod(tensor.shape) for tensor in self._tensors.values()])
        pieces = np.split(self._ema.numpy(), ends[:-1])
        return {
            name: piece.reshape(tensor.shape)
            for (name, tensor), piece in zip(self._tensors.items(), pieces, strict=True)
        }

    def _set_ema(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """A tensor that is missing from `arrays` starts from its value in the model."""
        pieces = []
        for name, tensor in self._tensors.items():
            pieces.append(arrays[name] if name in arrays else _to_numpy(tensor))
            check_saved_shape(f"The EMA of {name}", pieces[-1].shape, tensor.shape)
        self._ema = _to_vector(pieces) if arrays and pieces else None


def _tracked_tensors(
    model: nn.Layer, black_list: Sequence[str], filter_no_grad: bool
) -> dict[str, Tensor]:
    """The tensors that get an EMA, sorted by dtype for the `Flattener`."""
    frozen = {
        name
        for name, parameter in model.named_parameters()
        if filter_no_grad and parameter.stop_gradient and not name.endswith(_NORM_STATISTICS)
    }
    chosen = [
        (name, tensor)
        for name, tensor in model.state_dict().items()
        if paddle.is_floating_point(tensor)
        and name not in frozen
        and not any(text in name for text in black_list)
    ]
    return dict(sorted(chosen, key=lambda item: str(item[1].dtype)))


def _split_by_dtype(tensors: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    return [dict(run) for _, run in groupby(tensors.items(), key=lambda item: item[1].dtype)]


def _to_vector(arrays: Sequence[NDArray[Any]]) -> Tensor:
    return paddle.to_tensor(np.concatenate(arrays, axis=None, dtype=np.float32))


def _to_numpy(tensor: Tensor) -> NDArray[Any]:
    return (tensor.astype("float32") if tensor.dtype in _HALF_TYPES else tensor).numpy()
