"""`ppdet.engine.callbacks`: our loop's events as the hooks and the `status` that they expect."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppdet_lite import engine
from ppdet_lite.batches import Batch
from ppdet_lite.compat.adapters import data, models, optimizers
from ppdet_lite.compat.adapters.metrics import BuiltInMetric
from ppdet_lite.compat.adapters.scripts import setup_logger
from ppdet_lite.engine import State
from ppdet_lite.engine.network import LiveNetwork, use_ema_weights
from ppdet_lite.structures import Detections
from ppdet_lite.tasks.scorer import Evaluation

__all__ = ["Callback", "SmoothedValue", "TrainingStats"]


class Callback:
    """`model` is the Trainer."""

    def __init__(self, model: Any) -> None:
        self.model, self.log_ranks = model, [0]
        self.logger = setup_logger("ppdet.engine.callbacks")

    def _ignore(self, status: dict[str, Any]) -> None: ...

    on_train_begin = on_epoch_begin = on_step_begin = _ignore
    on_train_end = on_epoch_end = on_step_end = _ignore


class SmoothedValue:
    """Statistics of the last values of a series."""

    median = property(lambda self: np.median(self.deque))
    avg = property(lambda self: np.mean(self.deque))
    max = property(lambda self: np.max(self.deque))
    value = property(lambda self: self.deque[-1])
    global_avg = property(lambda self: self.total / self.count)

    def __init__(self, window_size: int = 20, fmt: str = "{median:.4f} ({avg:.4f})") -> None:
        self.deque: deque[float] = deque(maxlen=window_size)
        self.fmt, self.total, self.count = fmt, 0.0, 0

    def update(self, value: float, n: int = 1) -> None:
        self.deque.append(value)
        self.total, self.count = self.total + n * value, self.count + n

    def __str__(self) -> str:
        return self.fmt.format(**{k: getattr(self, k) for k in ("median", "avg", "max", "value")})


class TrainingStats:
    """The median of each loss over the last steps, as text."""

    def __init__(self, window_size: int) -> None:
        self.meters: dict[str, SmoothedValue] = defaultdict(lambda: SmoothedValue(window_size))

    def update(self, stats: Mapping[str, Any]) -> None:
        for name, value in stats.items():
            self.meters[name].update(float(value))

    def get(self, extras: Any = None) -> dict[str, Any]:
        return dict(extras or {}) | {k: f"{one.median:.6f}" for k, one in self.meters.items()}

    def log(self, extras: Any = None) -> str:
        return " ".join(f"{name}: {value}" for name, value in self.get(extras).items())


class Hooks(engine.Callback):
    """Calls a Trainer's callbacks and metrics. An evaluation is an epoch of the mode "eval"."""

    main_rank_only = False
    training: Any

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.status = trainer, trainer.status
        self.built_in_metric = BuiltInMetric()
        self._in_epoch = False
        self._eval_start: float | None = None

    def call(self, hook: str, **status: Any) -> None:
        self.status.update(status)
        for callback in self.trainer._callbacks:
            getattr(callback, hook)(self.status)

    def on_train_begin(self, state: State) -> None:
        window = self.run.settings.log.log_iter
        epoch = state.epoch + state.epoch_is_over
        loop = self.training.loop
        lr = optimizers.Scheduler(loop.schedule)
        vars(self.trainer).update(optimizer=loop.step.optimizer.paddle, lr=lr, ema=self.run.ema)
        self.status.update(
            {k: SmoothedValue(window, "{avg:.4f}") for k in ("batch_time", "data_time")}
        )
        self.status.update(training_staus=TrainingStats(window))  # sic
        self.call(
            "on_train_begin", epoch_id=epoch, step_id=0, steps_per_epoch=state.steps_per_epoch
        )

    def on_epoch_begin(self, state: State) -> None:
        self._in_epoch = True
        self.call("on_epoch_begin", mode="train", epoch_id=state.epoch)

    def on_step_begin(self, state: State) -> None:
        self.status["data_time"].update(state.data_seconds)
        self.call("on_step_begin", step_id=state.steps_in_epoch)

    def on_step_end(self, state: State) -> None:
        self.status["batch_time"].update(state.step_seconds)
        losses = state.result.losses if state.result else {}
        self.status["training_staus"].update(models.with_denoising_terms(self.run.model, losses))
        self.trainer.lr.step(state.schedule_step)
        self.call("on_step_end", learning_rate=state.learning_rate)

    def on_epoch_end(self, state: State) -> None:
        if self._in_epoch:
            self._in_epoch, done = False, state.epoch + 1
            is_saved = done == state.epochs or not done % self.run.settings.snapshots.snapshot_epoch
            shows_ema = is_saved and self.trainer._callbacks
            with use_ema_weights(self.run.model, self.run.ema if shows_ema else None):
                self.call("on_epoch_end")

    def on_eval_begin(self, state: State) -> None:
        self.on_epoch_end(state)  # our epoch ends after its evaluation, and theirs before
        self.status["save_best_model"] = True
        self.begin_evaluation()

    def on_eval_end(self, state: State) -> None:
        with use_ema_weights(self.run.model, self.run.ema):
            self.end_evaluation(state.evaluations[""])

    def on_train_end(self, state: State) -> None:
        if state.outcome == "finished":
            self.call("on_train_end")

    def begin_evaluation(self) -> None:
        self._eval_start = time.monotonic()
        self.call("on_epoch_begin")  # PaddleDetection changes the mode after this hook
        self.status.update(mode="eval", step_id=-1)

    def evaluate_batch(self, network: LiveNetwork, reader: Any, batch: Batch) -> list[Detections]:
        if self._eval_start is None:  # the trial before training
            return network.detect(batch)
        self.call("on_step_begin", step_id=self.status["step_id"] + 1)
        found = network.detect(batch)
        if metrics := [one for one in self.trainer._metrics if not isinstance(one, BuiltInMetric)]:
            pair = data.batch_to_dict(batch, reader), models.to_tensors(network.model, found)
            for metric in metrics:
                metric.update(*pair)
        self.call("on_step_end")
        return found

    def end_evaluation(self, evaluation: Evaluation) -> None:
        seconds, self._eval_start = time.monotonic() - (self._eval_start or 0), None
        self.built_in_metric.evaluation = evaluation  # also if a user's metric wraps it
        for metric in self.trainer._metrics:
            metric.accumulate()
            metric.log()
        self.call("on_epoch_end", sample_num=len(evaluation.detections), cost_time=seconds)
        for metric in self.trainer._metrics:
            metric.reset()
