"""The training loop."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ppdet_lite.batches import Batch
from ppdet_lite.engine.callbacks import ComposeCallback, Every
from ppdet_lite.engine.device import preserve_rng, seeded, use_threads
from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.engine.guards import Guards
from ppdet_lite.engine.network import averaged
from ppdet_lite.engine.normalization import running_statistics
from ppdet_lite.engine.objective import Objective
from ppdet_lite.engine.state import Outcome, State
from ppdet_lite.engine.step import RankStatus, StepResult, TrainStep
from ppdet_lite.engine.stopping import FINISH, Interrupted, StopFlag
from ppdet_lite.engine.strategy import Strategy
from ppdet_lite.loader import Loader
from ppdet_lite.modeling.detector import Detector
from ppdet_lite.optim import ModelEMA


def steps_per_epoch(loader: Loader, accumulate_steps: int) -> int:
    return math.ceil(len(loader) / accumulate_steps)


@dataclass
class TrainLoop:
    model: Detector
    objective: Objective
    loader: Loader
    step: TrainStep
    schedule: Callable[[int], float]
    ema: ModelEMA | None
    evaluators: Mapping[str, Evaluator]
    evaluation_due: Every
    callbacks: ComposeCallback
    guards: Guards
    strategy: Strategy
    stop: StopFlag
    seed: int
    threads: int
    accumulate_steps: int
    state: State
    _agreed_stop: int = field(default=0, init=False)
    _failure: Outcome = field(default="failed", init=False)

    def run(self) -> None:
        with preserve_rng(), self._lifetime():
            while self._begin_epoch():
                for batches in self._batches_of_epoch():
                    self._train_on(batches)
                    if self._must_stop():
                        break
                if self._is_evaluation_due():
                    self._evaluate()
                self._end_epoch()
            if self.evaluators and self.state.result and not self.state.evaluations:
                self._evaluate()  # the run has finished early

    def _train_on(self, batches: tuple[Batch, ...]) -> None:
        self.callbacks.on_step_begin(self.state)
        with self.stop.interruptible():
            self.strategy.wait_for_ranks()
        rate = self.schedule(self.state.schedule_step)
        with seeded(self.seed, self.state.step, self.strategy.rank):
            use_threads(self.threads)  # another model of the program may have changed them
            result = self.step.compute(batches, lambda: self._pulse(batches))
        with self._updating():
            self.step.apply(result, rate)
            if self.ema and result.applied:
                self.ema.update(self.model)
            self._count(result, rate)
            if result.applied:
                self.objective.after_update(self.state)
        self.callbacks.on_step_end(self.state)
        self.guards.check(self.state.step, result, batches)

    def _evaluate(self) -> None:
        self.callbacks.on_eval_begin(self.state)
        evaluations = {}
        with averaged(self.model, self.ema), self.stop.interruptible():
            self.strategy.copy_from_main(running_statistics(self.model))
            for name, evaluator in self.evaluators.items():
                evaluation = evaluator(give_up=self.stop.is_interrupted)
                if evaluation is None:
                    raise Interrupted(max(self.strategy.gather(self.stop.requested)))
                evaluations[name] = evaluation
        self._advance(evaluations=evaluations)
        self.callbacks.on_eval_end(self.state)

    @contextmanager
    def _lifetime(self) -> Iterator[None]:
        """However the run ends, the callbacks hear of it, and the last of them saves."""
        self._clock_start = time.monotonic() - self.state.seconds
        with closing(self.callbacks):
            try:
                self.callbacks.on_train_begin(self.state)
                yield
                self.strategy.copy_from_main(running_statistics(self.model))
                self._advance(outcome="finished")
            except (Interrupted, KeyboardInterrupt):
                self._advance(outcome="interrupted" if self._failure == "failed" else self._failure)
                raise
            except BaseException:
                self._advance(outcome=self._failure)
                raise
            finally:
                self.callbacks.on_train_end(self.state)

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """If the update fails, the weights, EMA and step count may disagree. Nothing is saved."""
        self._failure = "failed in mid-update"
        yield
        self._failure = "failed"

    def _begin_epoch(self) -> bool:
        """Go on with an unfinished epoch or start the next. False when the run is over."""
        epoch = self.state.epoch + self.state.epoch_is_over
        if epoch >= self.state.epochs:
            return False
        with self.stop.interruptible():
            self._agreed_stop = max(self.strategy.gather(self.stop.requested))
        if self._must_stop():
            return False
        if self.state.epoch_is_over:
            if self.ema:
                self.ema.end_epoch(self.state.epoch)
            self._advance(epoch=epoch, steps_in_epoch=0, epoch_is_over=False, evaluations={})
        self.objective.train()
        self.callbacks.on_epoch_begin(self.state)
        return True

    def _end_epoch(self) -> None:
        if self.state.steps_in_epoch >= self.state.steps_per_epoch:
            self._advance(epoch_is_over=True)
            self.callbacks.on_epoch_end(self.state)

    def _batches_of_epoch(self) -> Iterator[tuple[Batch, ...]]:
        """The batches of each step that is left."""
        done = min(self.state.steps_in_epoch * self.accumulate_steps, len(self.loader))
        batches = self.loader.epoch(self.state.epoch, start=done)
        self._step_start = time.monotonic()
        while True:
            asked = time.monotonic()
            with self.stop.interruptible():
                group = tuple(itertools.islice(batches, self.accumulate_steps))
            if not group:
                return
            self._advance(batches=group, result=None, data_seconds=time.monotonic() - asked)
            yield group

    def _pulse(self, batches: tuple[Batch, ...]) -> RankStatus:
        bad_images = sum(len(batch.skipped) for batch in batches)
        return RankStatus(time.monotonic() - self._clock_start, self.stop.requested, bad_images)

    def _count(self, result: StepResult, rate: float) -> None:
        state, now = self.state, time.monotonic()
        self._advance(
            step=state.step + 1,
            steps_in_epoch=state.steps_in_epoch + 1,
            skipped_steps=state.skipped_steps + (not result.applied),
            previous_seconds=state.seconds,
            seconds=result.status.seconds,
            step_seconds=now - self._step_start,
            learning_rate=rate,
            result=result,
        )
        self._step_start = now
        self._agreed_stop = int(result.status.stop)

    def _must_stop(self) -> bool:
        """True when the run is to finish early. A signal raises `Interrupted` instead."""
        if self.strategy.world_size == 1:
            self._agreed_stop = self.stop.requested
        if self._agreed_stop > FINISH:
            raise Interrupted(self._agreed_stop)
        return self._agreed_stop == FINISH

    def _is_evaluation_due(self) -> bool:
        state = self.state
        is_due = state.epoch + 1 == state.epochs or self.evaluation_due.after_epoch(state)
        return bool(self.evaluators) and is_due and state.steps_in_epoch >= state.steps_per_epoch

    def _advance(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
