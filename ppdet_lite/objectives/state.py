"""What a checkpoint keeps of an objective: its own layers and its extra state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import paddle

from ppdet_lite.checkpoint.run_folder import ResumePoint
from ppdet_lite.checkpoint.saveable import if_saveable
from ppdet_lite.errors import CheckpointError
from ppdet_lite.objectives.base import Objective
from ppdet_lite.objectives.distillation import Distillation


def objective_state(objective: Objective) -> dict[str, Any]:
    if type(objective) is Objective:
        return {}
    name = type(objective).__name__
    weights = {path: tensor.numpy() for path, tensor in _own_tensors(objective).items()}
    extra = if_saveable(objective.extra_state(), f"objective {name}")
    return {"name": name, "weights": weights, "extra": extra}


def restore_objective(objective: Objective, point: ResumePoint) -> None:
    saved = point.checkpoint.state.get("objective", {})
    before, now = saved.get("name", Objective.__name__), type(objective).__name__
    if before != now and Distillation.__name__ in (before, now):
        raise CheckpointError(
            f"{point.stem} was trained {'without' if now == Distillation.__name__ else 'with'} "
            "a teacher, and resumes only so. To start a new run from it, pass "
            f"-o pretrain_weights={point.stem} -o save_dir=ANOTHER and leave out -r."
        )
    if before != now:
        raise CheckpointError(
            f"{point.stem} was trained with "
            f"{'the objective ' + saved['name'] if saved else 'the default objective'}. To "
            f"resume it, pass -o objective={saved.get('name', 'null')}. To change the "
            f"objective, pass -o pretrain_weights={point.stem} -o save_dir=ANOTHER and leave "
            "out -r."
        )
    _load_own_weights(objective, saved.get("weights", {}))
    if saved.get("extra"):
        objective.load_extra_state(saved["extra"])


def _load_own_weights(objective: Objective, arrays: Mapping[str, Any]) -> None:
    tensors = _own_tensors(objective)
    shapes = {(name, tuple(one.shape)) for name, one in tensors.items()}
    if different := shapes ^ {(name, one.shape) for name, one in arrays.items()}:
        raise CheckpointError(
            f"The objective's {min(different)[0]} differs from the checkpoint's. Resume with the "
            "config that the run was started with."
        )
    for name, tensor in tensors.items():
        tensor.set_value(paddle.to_tensor(arrays[name]).astype(tensor.dtype))


def _own_tensors(objective: Objective) -> dict[str, Any]:
    """The parameters and buffers that are not the model's."""
    of_model = {id(tensor) for tensor in objective.model.state_dict().values()}
    return {name: one for name, one in objective.state_dict().items() if id(one) not in of_model}
