"""The training loop."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ppdet_lite.batches import Batch
from ppdet_lite.checkpoint.conditions import Conditions
from ppdet_lite.engine.callbacks import ComposeCallback, Run
from ppdet_lite.engine.checkpointer import Checkpointer
from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.engine.guards import Guards
from ppdet_lite.engine.network import use_ema_weights
from ppdet_lite.engine.state import State
from ppdet_lite.engine.step import RankStatus, StepResult, TrainStep
from ppdet_lite.hardware.device import seeded, use_threads
from ppdet_lite.loader import Loader
from ppdet_lite.modeling.normalization import running_statistics
from ppdet_lite.stopping import FINISH, Interrupted, StopFlag


@dataclass(kw_only=True)
class TrainLoop:
    """The checkpointer runs after the callbacks, so that a checkpoint includes their changes."""

    parts: Run
    loader: Loader
    step: TrainStep
    schedule: Callable[[int], float]
    evaluators: Mapping[str, Evaluator]
    callbacks: ComposeCallback
    checkpointer: Checkpointer
    guards: Guards
    stop: StopFlag
    conditions: Conditions
    state: State

    def __post_init__(self) -> None:
        run = self.parts
        self.model, self.ema, self.strategy = run.model, run.ema, run.strategy
        self.accumulate_steps = run.settings.train.accumulate_steps
        self.eval_epoch = (
            run.settings.evaluation.eval_epoch or run.settings.snapshots.snapshot_epoch
        )
        self._stop_of_all_ranks, self._is_updating = 0, False

    def run(self) -> None:
        with self._begin_and_end_training():
            while self._begin_epoch():
                for batches in self._remaining_steps():
                    self._train_step(batches)
                    if self._should_finish():
                        break
                if self._is_evaluation_due():
                    self._evaluate()
                self._end_epoch()
            if self.evaluators and self.state.result and not self.state.evaluations:
                self._evaluate()  # the run has finished early

    def _train_step(self, batches: tuple[Batch, ...]) -> None:
        self.callbacks.on_step_begin(self.state)
        with self.stop.interruptible():
            self.strategy.wait_for_ranks()
        learning_rate = self.schedule(self.state.schedule_step)
        with seeded(self.conditions.seed, self.state.step, self.strategy.rank):
            use_threads(self.conditions.compute_threads)  # another model may have changed them
            result = self.step.compute(batches, lambda: self._rank_status(batches))
        self._update_weights(result, learning_rate)
        self.checkpointer.check_folder(self.state)
        self.callbacks.on_step_end(self.state)
        self.checkpointer.after_step(self.state)
        self.guards.check(self.state, result)

    def _update_weights(self, result: StepResult, learning_rate: float) -> None:
        """If this fails, the weights, EMA and step count may disagree. No checkpoint is saved."""
        self._is_updating = True
        self.step.apply(result, learning_rate)
        if self.ema and result.applied:
            self.ema.update(self.model)
        self._count_step(result, learning_rate)
        if result.applied:
            self.step.objective.after_update(self.state)
        self._is_updating = False

    def _evaluate(self) -> None:
        self.callbacks.on_eval_begin(self.state)
        evaluations = {}
        with use_ema_weights(self.model, self.ema), self.stop.interruptible():
            self.strategy.copy_from_main(running_statistics(self.model))
            for name, evaluator in self.evaluators.items():
                evaluation = evaluator(should_abort=self.stop.is_interrupted)
                if evaluation is None:
                    raise Interrupted(max(self.strategy.gather(self.stop.requested)))
                evaluations[name] = evaluation
        self._update_state(evaluations=evaluations)
        self.checkpointer.check_folder(self.state)
        self.callbacks.on_eval_end(self.state)
        self.checkpointer.after_eval(self.state)

    def _begin_epoch(self) -> bool:
        """Continue an unfinished epoch or start the next. False when the run is over."""
        epoch = self.state.epoch + self.state.epoch_is_over
        if epoch >= self.state.epochs:
            return False
        with self.stop.interruptible():
            self._stop_of_all_ranks = max(self.strategy.gather(self.stop.requested))
        if self._should_finish():
            return False
        if self.state.epoch_is_over:
            if self.ema:
                self.ema.end_epoch(self.state.epoch)
            self._update_state(epoch=epoch, steps_in_epoch=0, epoch_is_over=False, evaluations={})
        self.step.objective.train()
        self.callbacks.on_epoch_begin(self.state)
        return True

    def _end_epoch(self) -> None:
        if self.state.steps_in_epoch >= self.state.steps_per_epoch:
            self._update_state(epoch_is_over=True)
            self.callbacks.on_epoch_end(self.state)
            self.checkpointer.after_epoch(self.state)

    @contextmanager
    def _begin_and_end_training(self) -> Iterator[None]:
        """However the run ends: `on_train_end`, then the last checkpoint, then `close`."""
        self._clock_start = time.monotonic() - self.state.seconds
        with closing(self.callbacks):
            self.checkpointer.at_start(self.state)
            try:
                self.callbacks.on_train_begin(self.state)
                yield
                self.strategy.copy_from_main(running_statistics(self.model))
                self._update_state(outcome="finished")
            except BaseException as error:
                is_signal = isinstance(error, Interrupted | KeyboardInterrupt)
                outcome = "interrupted" if is_signal else "failed"
                self._update_state(outcome="failed in mid-update" if self._is_updating else outcome)
                raise
            finally:
                try:
                    self.callbacks.on_train_end(self.state)
                finally:
                    self.checkpointer.at_exit(self.state)

    def _remaining_steps(self) -> Iterator[tuple[Batch, ...]]:
        """The batches of each step that is left in this epoch."""
        done = min(self.state.steps_in_epoch * self.accumulate_steps, len(self.loader))
        epoch = self.loader.epoch(self.state.epoch, start=done)
        self._step_start = time.monotonic()
        while True:
            start = time.monotonic()
            with self.stop.interruptible():
                batches = tuple(itertools.islice(epoch, self.accumulate_steps))
            if not batches:
                return
            self._update_state(batches=batches, result=None, data_seconds=time.monotonic() - start)
            yield batches

    def _rank_status(self, batches: tuple[Batch, ...]) -> RankStatus:
        bad_images = sum(len(batch.skipped) for batch in batches)
        return RankStatus(time.monotonic() - self._clock_start, self.stop.requested, bad_images)

    def _count_step(self, result: StepResult, learning_rate: float) -> None:
        state, now = self.state, time.monotonic()
        self._update_state(
            step=state.step + 1,
            steps_in_epoch=state.steps_in_epoch + 1,
            skipped_steps=state.skipped_steps + (not result.applied),
            nonfinite_in_a_row=0 if result.applied else state.nonfinite_in_a_row + result.is_faulty,
            previous_seconds=state.seconds,
            seconds=result.status.seconds,
            step_seconds=now - self._step_start,
            learning_rate=learning_rate,
            result=result,
        )
        self._step_start = now
        self._stop_of_all_ranks = int(result.status.stop)

    def _should_finish(self) -> bool:
        """True if a callback has asked to finish early. Raises `Interrupted` after a signal."""
        request = self.stop.requested if self.strategy.world_size == 1 else self._stop_of_all_ranks
        if request > FINISH:
            raise Interrupted(request)
        return request == FINISH

    def _is_evaluation_due(self) -> bool:
        state = self.state
        is_due = state.epoch + 1 == state.epochs or (state.epoch + 1) % self.eval_epoch == 0
        return bool(self.evaluators) and is_due and state.steps_in_epoch >= state.steps_per_epoch

    def _update_state(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
