"""The objective: what a training step minimises. Subclass it for methods such as distillation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import paddle
from paddle import Tensor, nn

from ppdet_lite.batches import Batch, Losses
from ppdet_lite.config import Workspace
from ppdet_lite.errors import ConfigError, did_you_mean
from ppdet_lite.hardware.strategy import Strategy
from ppdet_lite.modeling.detector import Detector

if TYPE_CHECKING:
    from ppdet_lite.engine import State


class Objective(nn.Layer):
    """The model's own loss. The config's `objective` names a registered subclass instead.

    A subclass takes `model`, with the pretrained or resumed weights loaded, and then its config
    keys. Its own layers are trained and checkpointed with the model, but are no part of
    `.pdparams`, the EMA, evaluation or an export.
    """

    strategy = Strategy()
    """The run's ranks and collectives, from the first step on."""

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> Losses:
        return self.model(batch)

    def after_update(self, state: State) -> None:
        """Runs on every rank after each optimizer step that was not skipped."""

    def extra_state(self) -> dict[str, Any]:
        """What a resume needs besides the own layers: numbers, text, lists, dicts, NumPy arrays.

        The main rank's is saved, and every rank loads it.
        """
        return {}

    def load_extra_state(self, state: dict[str, Any]) -> None:
        """Restore what `extra_state` returned."""

    def add_teacher(self, name: str, teacher: nn.Layer) -> None:
        """Set the attribute `name` to a frozen layer in evaluation mode that is not a sublayer.

        The optimizer, DataParallel and checkpoints ignore it. If it changes, or is a copy of the
        model, keep it in `extra_state`.
        """
        teacher.eval()
        for parameter in teacher.parameters():
            parameter.stop_gradient = True
        vars(self)[name] = teacher

    def train(self) -> Any:  # type: ignore[override]
        super().train()
        self.model.train()  # Paddle does not call a sublayer's own `train`
        return self


def configured_objective(workspace: Workspace, model: Detector) -> Objective:
    config = workspace.config
    if not config.get("objective"):
        return Objective(model)
    blueprint = workspace.blueprint(config["objective"], config.origin("objective"))
    blueprint.require(Objective, "an Objective")
    return replace(blueprint, arguments={**blueprint.arguments, "model": model})()


def trained_parameters(objective: Objective) -> dict[str, Tensor]:
    """By the paths that `param_groups` and checkpoints use. The model's are unchanged."""
    named = objective.named_parameters(prefix="objective")
    return {path.removeprefix("objective.model."): parameter for path, parameter in named}


def with_total(losses: Losses, factors: Mapping[str, float]) -> dict[str, Tensor]:
    """The terms as float32 scalars, and their sum `loss`. `factors` multiply the terms' weights."""
    for name in factors.keys() - losses.terms.keys():
        hint = did_you_mean(name, losses.terms)
        raise ConfigError(f"loss_weights names '{name}', which this model lacks.{hint}")
    terms = {name: float32_scalar(term) for name, term in losses.terms.items()}
    weighted = [
        times(term, losses.weights.get(name, 1.0) * factors.get(name, 1.0))
        for name, term in terms.items()
        if losses.weights.get(name, 1.0)
    ]
    return terms | {"loss": paddle.add_n(weighted)}


def float32_scalar(term: Tensor) -> Tensor:
    term = term if term.dtype == paddle.float32 else term.astype("float32")
    return term.reshape([]) if term.ndim else term


def times(tensor: Tensor, factor: float) -> Tensor:
    return tensor if factor == 1 else tensor * factor
