"""One training step: forward, backward and the optimizer's update."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor

from ppdet_lite.batches import Batch
from ppdet_lite.hardware import cudnn
from ppdet_lite.hardware.memory import OutOfMemoryError, explain_out_of_memory
from ppdet_lite.hardware.precision import FLOAT32, Precision
from ppdet_lite.hardware.strategy import Strategy
from ppdet_lite.modeling import normalization
from ppdet_lite.objectives.base import Objective, float32_scalar, times, with_total
from ppdet_lite.optim import Optimizer

logger = logging.getLogger(__name__)

_RECENT_STEPS = 20  # if half of them had to be repeated in float32, float16 saves no time


class RankStatus(NamedTuple):
    """Per-rank status, sent with the losses in one all-gather."""

    seconds: float = 0.0  # of training
    stop: float = 0.0  # `StopFlag.requested`
    bad_images: float = 0.0


@dataclass(frozen=True)
class StepResult:
    """The same on every rank."""

    losses: dict[str, float]  # each term and `loss`, as means over ranks and accumulated batches
    gradient_norm: float  # before clipping
    loss_scale: float | None
    images: int
    nonfinite: tuple[str, ...]  # the names of what was not finite; if any, the step is skipped
    nonfinite_ranks: tuple[int, ...]
    status: RankStatus  # the maximum of each field over the ranks

    @property
    def applied(self) -> bool:
        return not self.nonfinite

    @property
    def is_faulty(self) -> bool:
        """True if skipped, except for the routine overflows of dynamic loss scaling."""
        is_overflow = self.nonfinite == ("gradients",) and (self.loss_scale or 0) > 1
        return not (self.applied or is_overflow)


@dataclass
class TrainStep:
    """Accumulates gradients over batches, and applies them if they are finite on all ranks."""

    objective: Objective
    optimizer: Optimizer
    precision: Precision
    strategy: Strategy
    loss_weights: Mapping[str, float]
    uses_cudnn_search: bool = False

    def __post_init__(self) -> None:
        self.objective.strategy = self.strategy
        self._statistics = normalization.running_statistics(self.objective)
        self._wrapped = self.strategy.wrap(self.objective, self.optimizer)
        self._were_repeated: deque[bool] = deque(maxlen=_RECENT_STEPS)

    def compute(self, batches: Sequence[Batch], status: Callable[[], RankStatus]) -> StepResult:
        """Compute the gradients. Under `amp: auto`, in float32 if float16 overflows."""
        if self._has_left_float16:
            return self._compute(batches, status, FLOAT32)
        result = self._compute(batches, status, self.precision)
        if not (result.is_faulty and self.precision.falls_back_on_float32):
            self._were_repeated.append(False)
            return result
        self.precision.update(overflowed=False)  # a lower loss scale would not have helped
        try:
            result = self._compute(batches, status, FLOAT32)
        except OutOfMemoryError:
            if self.strategy.world_size > 1:  # the other ranks wait in a collective
                raise
        self._were_repeated.append(result.applied)
        if self._has_left_float16:
            logger.warning("float16 often overflows in this model, so training goes on in float32.")
        return result

    @property
    def _has_left_float16(self) -> bool:
        return 2 * sum(self._were_repeated) >= _RECENT_STEPS

    def _compute(
        self, batches: Sequence[Batch], status: Callable[[], RankStatus], precision: Precision
    ) -> StepResult:
        """If this fails or is not finite, the batch statistics are rolled back."""
        before = normalization.concat(self._statistics)
        self.optimizer.paddle.clear_grad(set_to_zero=False)
        applied = False
        try:
            search = cudnn.algorithm_search() if self.uses_cudnn_search else nullcontext()
            with search, explain_out_of_memory(batches):
                names, losses = self._backward(batches, precision)
                precision.unscale(self.optimizer)
                images = sum(map(_size, batches))
                result = self._gather_result(names, losses, precision.loss_scale, images, status())
            applied = result.applied
            return result
        finally:
            if not applied:
                normalization.split_into(self._statistics, before)

    def apply(self, result: StepResult, learning_rate: float) -> None:
        if result.applied:
            self.optimizer.set_learning_rate(learning_rate)
            self.optimizer.paddle.step()
        if result.loss_scale is not None:
            self.precision.update(overflowed=result.nonfinite == ("gradients",))

    def _backward(self, batches: Sequence[Batch], precision: Precision) -> tuple[list[str], Tensor]:
        parts = []
        for index, batch in enumerate(batches, start=1):
            is_last = index == len(batches)
            fraction = _size(batch) / sum(map(_size, batches))
            with nullcontext() if is_last else self.strategy.without_gradient_sync(self._wrapped):
                with precision.autocast():
                    losses = self._wrapped(batch._replace(mean_over_ranks=self.strategy.mean))
                    terms = with_total(losses, self.loss_weights)
                    scaled = precision.scale(times(terms["loss"], fraction))
                if is_last:
                    self.strategy.wait_for_ranks()
                scaled.backward()
            parts.append(times(paddle.stack([term.detach() for term in terms.values()]), fraction))
        return list(terms), sum(parts[1:], parts[0])

    def _gather_result(
        self,
        names: list[str],
        losses: Tensor,
        scale: Tensor | None,
        images: int,
        status: RankStatus,
    ) -> StepResult:
        checks = [
            float32_scalar(normalization.concat(self._statistics).mean()),
            self.optimizer.clip_gradients(),
        ]
        values = [losses, paddle.stack(checks), *([] if scale is None else [scale])]
        rows = self.strategy.gather_numbers(paddle.concat(values), [images, *status])
        terms, rest = rows[:, : len(names)], rows[:, len(names) :]
        statistics, norms, *others = rest.T
        loss_scale = None if scale is None else float(others.pop(0)[0])
        counts, *statuses = others
        with np.errstate(invalid="ignore"):
            means = dict(zip(names, terms.mean(axis=0).tolist(), strict=True))
        nonfinite = [name for name, value in means.items() if not math.isfinite(value)]
        for name, column in ("normalisation statistics", statistics), ("gradients", norms):
            if not nonfinite and not np.isfinite(column).all():
                nonfinite = [name]
        return StepResult(
            losses=means,
            gradient_norm=float(norms[0]),
            loss_scale=loss_scale,
            images=int(counts.sum()),
            nonfinite=tuple(nonfinite),
            nonfinite_ranks=tuple(np.flatnonzero(~np.isfinite(terms).all(axis=1)).tolist()),
            status=RankStatus(*(float(column.max()) for column in statuses)),
        )


def _size(batch: Batch) -> int:
    return batch.images.image.shape[0]
