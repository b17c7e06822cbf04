"""Capture everything that the next step depends on as a checkpoint, and restore it.

Random generators need no saving, since they are seeded at each step. Only the main rank's batch
statistics are saved: training never reads them, and evaluation copies them to every rank.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from ppdet_lite.checkpoint.conditions import SERVERS_KEY, Conditions, warn_of_changes
from ppdet_lite.checkpoint.fingerprints import Fingerprint
from ppdet_lite.checkpoint.format import Checkpoint, Header
from ppdet_lite.checkpoint.run_folder import ResumePoint
from ppdet_lite.checkpoint.saveable import if_saveable, require_saveable
from ppdet_lite.config import Workspace, dump_yaml
from ppdet_lite.config.checks import unread_keys
from ppdet_lite.config.settings import OPERATIONAL_KEYS
from ppdet_lite.engine.callbacks import ComposeCallback, Run
from ppdet_lite.engine.state import State
from ppdet_lite.history import History
from ppdet_lite.objectives.slim import TEACHER_KEYS
from ppdet_lite.objectives.state import objective_state, restore_objective
from ppdet_lite.optim import Optimizer
from ppdet_lite.weights import Weights, model_arrays
from ppdet_lite.weights.stored_config import redact_config

logger = logging.getLogger(__name__)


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
        config = config.without(*unread_keys(Workspace(config))).without_at(SERVERS_KEY)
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
                "objective": objective_state(run.objective),
            },
        )

    def restore(self, point: ResumePoint, state: State) -> State:
        """Restore all but the model's weights. Returns `state` at the checkpoint's position."""
        header, saved = point.checkpoint.header, point.checkpoint.state
        restore_objective(self.run.objective, point)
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
        warn_of_changes(saved, self.run.config, self.conditions, self.fingerprints["train"])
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

    def check_saveable(self) -> None:
        """Refuse, before the first step, a callback or an objective whose state would be lost."""
        objective = self.run.objective
        require_saveable(objective.extra_state(), f"objective {type(objective).__name__}")
        with suppress(AttributeError):  # a callback may create its state when training begins
            for key, state in self.callbacks.state_dict().items():
                require_saveable(state, _describe_callback(key))

    def _callback_states(self) -> dict[str, Any]:
        states = self.callbacks.state_dict().items()
        return {key: state for key, state in states if if_saveable(state, _describe_callback(key))}


def _describe_callback(key: str) -> str:
    return f"callback {key.partition('#')[0]}"
