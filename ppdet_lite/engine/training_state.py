"""Capture everything that the next step depends on as a checkpoint, and restore it.

Random generators need no saving, since they are seeded at each step. Only the main rank's batch
statistics are saved: training never reads them, and evaluation copies them to every rank.
"""

from __future__ import annotations

import io
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ppdet_lite.checkpoint.fingerprints import Fingerprint
from ppdet_lite.checkpoint.format import Checkpoint, Header
from ppdet_lite.checkpoint.run_folder import ResumePoint
from ppdet_lite.config import Config, Workspace, dump_yaml, parse_yaml
from ppdet_lite.config.checks import unread_keys
from ppdet_lite.config.settings import OPERATIONAL_KEYS
from ppdet_lite.engine.callbacks import ComposeCallback, Run
from ppdet_lite.engine.state import State
from ppdet_lite.errors import CheckpointError, ConfigError
from ppdet_lite.history import History
from ppdet_lite.objectives.base import Objective, load_own_weights, own_tensors
from ppdet_lite.objectives.distillation import Distillation
from ppdet_lite.objectives.slim import TEACHER_KEYS
from ppdet_lite.optim import Optimizer
from ppdet_lite.weights import Weights, model_arrays, write_pickle
from ppdet_lite.weights.pickles import load_pickle
from ppdet_lite.weights.stored_config import redact_config

logger = logging.getLogger(__name__)

_UNSAVEABLE = (
    "The state of the %s cannot be saved. It may hold only numbers, text, lists, dicts and NumPy "
    "arrays."
)
_SERVERS = "TrainReader.servers"  # they change no result
_DATA_PATHS = (".dataset_dir", ".image_dir", ".anno_path", ".label_list")


@dataclass(frozen=True)
class Conditions:
    """What a run's result depends on besides its config. An exact resume needs the same."""

    seed: int
    compute_threads: int
    world_size: int
    images_per_step: int
    dataset_size: int


@dataclass(frozen=True)
class TrainingState:
    run: Run
    optimizer: Optimizer
    callbacks: ComposeCallback
    conditions: Conditions
    history: History
    fingerprints: Mapping[str, Fingerprint]  # "train" and "val"
    unfrozen: tuple[str, ...]  # layers that the config freezes, but that got no weights

    def capture(self, state: State) -> Checkpoint:
        run = self.run
        # The weights must load without a teacher, and the classes of the objective and callbacks.
        config = run.config.without("objective", *TEACHER_KEYS, *OPERATIONAL_KEYS)
        config = config.without(*unread_keys(Workspace(config))).without_at(_SERVERS)
        evaluation = state.evaluations.get("")
        threshold = evaluation.threshold if evaluation else None
        raw = Weights(
            model_arrays(run.model),
            run.classes,
            config,
            history=replace(self.history, epoch=state.epoch, threshold=threshold),
            images_per_step=self.conditions.images_per_step,
        )
        ema = replace(raw, arrays=run.ema.weights(run.model)) if run.ema else None
        return Checkpoint(
            Header(run.id, state.step, state.seconds, state.scores, validates=run.validates),
            weights=ema or raw,
            raw_weights=raw if ema else None,
            state={
                "position": {
                    "epoch": state.epoch,
                    "steps_in_epoch": state.steps_in_epoch,
                    "skipped_steps": state.skipped_steps,
                    "epoch_is_over": state.epoch_is_over,
                },
                "conditions": asdict(self.conditions),
                "config": dump_yaml(redact_config(run.config)),
                "data": dict(self.fingerprints),
                "thawed": list(self.unfrozen),
                "optimizer": self.optimizer.state_dict(),
                "ema": run.ema.state_dict() if run.ema else None,
                "scaler": run.precision.state_dict(),
                "callbacks": self._callback_states(),
                "objective": self._objective_state(),
            },
        )

    def restore(self, point: ResumePoint, state: State) -> State:
        """Restore all but the model's weights. Returns `state` at the checkpoint's position."""
        header, saved = point.checkpoint.header, point.checkpoint.state
        self._restore_objective(point)
        if "pdopt" in saved:
            return self._restore_paddledetection(point, state)
        self.optimizer.load_state_dict(saved["optimizer"])
        self.run.precision.load_state_dict(saved["scaler"])
        self.callbacks.load_state_dict(saved["callbacks"])
        if self.run.ema and saved["ema"]:
            self.run.ema.load_state_dict(saved["ema"])
        state = replace(state, step=header.step, seconds=header.seconds, **saved["position"])
        images_done = state.steps_in_epoch * saved["conditions"]["images_per_step"]
        steps_done = math.ceil(images_done / self.conditions.images_per_step)
        steps_done = state.steps_per_epoch if state.epoch_is_over else steps_done
        state = replace(state, steps_in_epoch=min(steps_done, state.steps_per_epoch))
        logger.info(
            f"Resuming from {point.stem}: step {state.step}, with {state.steps_in_epoch} of epoch "
            f"{state.epoch}'s {state.steps_per_epoch} steps done."
        )
        self._log_changes(saved)
        return state

    def _restore_paddledetection(self, point: ResumePoint, state: State) -> State:
        checkpoint = point.checkpoint
        epochs_done, pdopt = checkpoint.state["epochs_done"], checkpoint.state["pdopt"]
        steps = checkpoint.header.step or epochs_done * state.steps_per_epoch
        missing = ["the random state", "the loss scale", "the best score", "callbacks' state"]
        names = (checkpoint.raw_weights or checkpoint.weights).generated_names
        if lacking := self.optimizer.load_paddledetection_state(pdopt, names):
            missing.insert(0, f"the optimizer's state ({len(lacking)} tensors)")
        if self.run.ema and checkpoint.raw_weights:
            self.run.ema.start_from(checkpoint.weights.arrays, steps)
        elif self.run.ema:
            missing.insert(0, "the EMA")
        logger.warning(
            f"Resuming from {point.stem} after {epochs_done} epochs, but not exactly. It lacks "
            f"{', '.join(missing)}."
        )
        if not epochs_done:
            return state
        state = replace(state, epoch=epochs_done - 1, step=steps)
        return replace(state, steps_in_epoch=state.steps_per_epoch, epoch_is_over=True)

    def _log_changes(self, saved: dict[str, Any]) -> None:
        before = parse_yaml(saved["config"], "the checkpoint")
        now = parse_yaml(dump_yaml(self.run.config), "the config")
        # The data may have moved: fingerprints compare its content.
        changes = _changes(_flatten(before), _flatten(now))
        settings = {key: text for key, text in changes if not key.endswith(_DATA_PATHS)}
        conditions = dict(_changes(saved["conditions"], asdict(self.conditions)))
        images = saved.get("data", {}).get("train")
        if images is not None and not np.array_equal(images, self.fingerprints["train"]):
            conditions["images"] = "some of the training images"
        if changed := settings | conditions:
            logger.warning("Changed since the checkpoint: %s.", "; ".join(changed.values()))
        if conditions or any(key.partition(".")[0] not in OPERATIONAL_KEYS for key in settings):
            logger.warning("The resume is no longer exact: an uninterrupted run would differ.")

    def check_saveable(self) -> None:
        """Refuse, before the first step, a callback or an objective whose state would be lost."""
        objective = self.run.objective
        states = {f"objective {type(objective).__name__}": objective.extra_state()}
        with suppress(AttributeError):  # a callback may create its state when training begins
            states |= {_describe_callback(k): one for k, one in self.callbacks.state_dict().items()}
        for owner, state in states.items():
            if not _can_be_saved(state):
                raise ConfigError(_UNSAVEABLE % owner)

    def _callback_states(self) -> dict[str, Any]:
        states = self.callbacks.state_dict().items()
        return {key: state for key, state in states if _if_saveable(state, _describe_callback(key))}

    def _objective_state(self) -> dict[str, Any]:
        objective = self.run.objective
        if type(objective) is Objective:
            return {}
        name = type(objective).__name__
        weights = {path: tensor.numpy() for path, tensor in own_tensors(objective).items()}
        extra = _if_saveable(objective.extra_state(), f"objective {name}")
        return {"name": name, "weights": weights, "extra": extra}

    def _restore_objective(self, point: ResumePoint) -> None:
        saved = point.checkpoint.state.get("objective", {})
        before, now = saved.get("name", Objective.__name__), type(self.run.objective).__name__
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
        load_own_weights(self.run.objective, saved.get("weights", {}))
        if saved.get("extra"):
            self.run.objective.load_extra_state(saved["extra"])


def _describe_callback(key: str) -> str:
    return f"callback {key.partition('#')[0]}"


def _if_saveable(state: dict[str, Any], owner: str) -> dict[str, Any]:
    """Leave out a state that could not be read back, and would spoil the whole checkpoint."""
    if _can_be_saved(state):
        return state
    logger.warning(_UNSAVEABLE, owner)
    return {}


def _can_be_saved(state: Any) -> bool:
    try:
        write_pickle(buffer := io.BytesIO(), state)
        buffer.seek(0)
        load_pickle(buffer, "it")
    except Exception:
        return False
    return True


def _flatten(config: Config) -> dict[str, Any]:
    pairs = (
        (path, value) for path, value, _ in redact_config(config).without_at(_SERVERS).leaves()
    )
    return {path: value for path, value in pairs if path != "weights"}  # training does not read it


def _changes(before: dict[str, Any], now: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key in before | now:
        old, new = (
            dump_yaml(one[key], one_line=True) if key in one else "unset" for one in (before, now)
        )
        is_reordered = key in before and key in now and before[key] == now[key]
        if old != new and not is_reordered:
            yield key, f"{key} from {old} to {new}"
