"""The config's `LearningRate` section, which builds the schedule from its schedulers."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ppdet_lite.config import Count, NonNegative, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.optim.schedulers import (
    Decay,
    LinearWarmup,
    OneCycle,
    PiecewiseDecay,
    Timeline,
    Warmup,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """`schedule(step)` is the learning rate of an optimizer step, counted from 0."""

    base_lr: float  # as the config states it, before `scale`
    scale: float  # the global batch size over `reference_batch_size`
    timeline: Timeline
    warmup: Warmup | None
    decay: Decay

    def __call__(self, step: int) -> float:
        if self.warmup is not None and step < self.timeline.warmup_steps:
            factor = self.warmup.factor(step / self.timeline.warmup_steps)
            return self.scale * self.decay.peak_lr(self.base_lr) * factor
        return self.scale * self.decay.rate(step, self.base_lr, self.timeline)


@register
class LearningRate:
    """`base_lr` with at most one decay and one warm-up. Call it to get the `Schedule`."""

    __shared__ = ("epoch",)
    __inject__ = ("schedulers",)

    def __init__(
        self,
        base_lr: NonNegative = 0.01,
        schedulers: Sequence[Decay | Warmup] | None = None,
        reference_batch_size: Count | None = None,
        epoch: Count | None = None,
    ) -> None:
        parts = [PiecewiseDecay(), LinearWarmup()] if schedulers is None else schedulers
        parts = parts if isinstance(parts, Sequence) else [parts]
        decays = [part for part in parts if isinstance(part, Decay)]
        warmups = [part for part in parts if isinstance(part, Warmup)]
        if len(decays) > 1 or len(warmups) > 1 or len(decays) + len(warmups) < len(parts):
            raise ConfigError(
                "schedulers takes at most one decay and one warm-up, not "
                f"{', '.join(type(part).__name__ for part in parts)}.",
                key="schedulers",
            )
        self.decay = decays[0] if decays else PiecewiseDecay(gamma=1, milestones=())
        if warmups and isinstance(self.decay, OneCycle):
            raise ConfigError("OneCycle warms up itself. Remove the warm-up.", key="schedulers")
        self.warmup = warmups[0] if warmups and self.decay.use_warmup else None
        self.base_lr = base_lr
        self.reference_batch_size = reference_batch_size
        self.epochs = epoch

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        if isinstance(self.decay, PiecewiseDecay) and self.decay.values is not None:
            yield "base_lr", "PiecewiseDecay states the learning rates as its values. Change those."

    def __call__(self, steps_per_epoch: int, global_batch_size: int | None = None) -> Schedule:
        warmup_steps = self.warmup.length(Timeline(steps_per_epoch)) if self.warmup else 0
        timeline = Timeline(steps_per_epoch, warmup_steps)
        if self.epochs is not None:
            self._warn_if_length_differs(self.epochs, timeline)
        scale = self._linear_scale(global_batch_size)
        return Schedule(self.base_lr, scale, timeline, self.warmup, self.decay)

    def _linear_scale(self, batch_size: int | None) -> float:
        reference = self.reference_batch_size
        if reference is None or batch_size is None or batch_size == reference:
            return 1.0
        scale = batch_size / reference
        message = "Learning rate %g: base_lr %g x global batch %d / reference_batch_size %d."
        logger.info(message, self.base_lr * scale, self.base_lr, batch_size, reference)
        return scale

    def _warn_if_length_differs(self, epochs: int, timeline: Timeline) -> None:
        if warning := self.decay.length_warning(epochs):
            logger.warning("%s with epoch %d: %s", type(self.decay).__name__, epochs, warning)
        if timeline.warmup_steps > max(1, timeline.step_at(epochs) / 2):
            logger.warning(
                "%s takes %d steps, and the whole run has %d. Shorten it, as with `epochs: 5%%`.",
                type(self.warmup).__name__,
                timeline.warmup_steps,
                timeline.step_at(epochs),
            )
