"""Learning rate schedulers: warm-ups and decays, each a closed-form function of the step."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from ppdet_lite.config import (
    Between,
    Count,
    Fraction,
    FractionalEpochs,
    NonNegative,
    NonNegativeInt,
    register,
)
from ppdet_lite.errors import ConfigError

Duration = Annotated[FractionalEpochs, Between(0)]


@dataclass(frozen=True)
class Timeline:
    """Converts epochs to optimizer steps."""

    steps_per_epoch: int
    warmup_steps: int = 0

    def step_at(self, epochs: float) -> int:
        return math.ceil(round(epochs * self.steps_per_epoch, 6))


class Warmup(ABC):
    """Base class of the schedulers that raise the learning rate at the start of training."""

    steps: int
    epochs: float | None

    def length(self, timeline: Timeline) -> int:
        return max(1, self.steps if self.epochs is None else timeline.step_at(self.epochs))

    @abstractmethod
    def factor(self, progress: float) -> float:
        """The fraction of the peak learning rate, as `progress` goes from 0 to 1."""


class Decay(ABC):
    """Base class of the schedulers that set the learning rate after the warm-up."""

    use_warmup: bool = True

    @abstractmethod
    def rate(self, step: int, base_lr: float, timeline: Timeline) -> float:
        """The learning rate at a step, counted from the start of the run."""

    def peak_lr(self, base_lr: float) -> float:
        """The learning rate at the end of the warm-up."""
        return base_lr

    def length_warning(self, epochs: int) -> str | None:
        """A warning if this decay was written for a much longer or shorter run."""
        return None


@register
@dataclass
class LinearWarmup(Warmup):
    """A linear rise from `start_factor` times `base_lr`.

    `epochs` replaces `steps`, unless `epochs_first` is false.
    """

    steps: NonNegativeInt = 500
    start_factor: NonNegative = 1 / 3
    epochs: Duration | None = None
    epochs_first: bool = True

    def __post_init__(self) -> None:
        if not self.epochs_first:
            self.epochs = None

    def factor(self, progress: float) -> float:
        return self.start_factor * (1 - progress) + progress


@register
@dataclass
class ExpWarmup(Warmup):
    """A rise as `base_lr` times (step / `steps`) ^ `power`. `epochs` replaces `steps`."""

    steps: NonNegativeInt = 1000
    epochs: Duration | None = None
    power: NonNegative = 2

    def factor(self, progress: float) -> float:
        return progress**self.power


@register
@dataclass
class PiecewiseDecay(Decay):
    """From each milestone on, the learning rate is `base_lr` times the next `gamma`.

    A single number g stands for g, g/10, g/100 and so on. `values` states the rates directly.
    """

    gamma: NonNegative | Sequence[NonNegative] = (0.1, 0.01)
    milestones: Sequence[Duration] = (8, 11)
    values: Sequence[NonNegative] | None = None
    use_warmup: bool = True

    def __post_init__(self) -> None:
        count = len(self.milestones)
        if list(self.milestones) != sorted(self.milestones):
            raise ConfigError("milestones must be in rising order.", key="milestones")
        if self.values is not None and len(self.values) != count + 1:
            raise ConfigError(f"{count} milestones need {count + 1} values.", key="values")
        if self.values is None and isinstance(self.gamma, Sequence) and len(self.gamma) != count:
            raise ConfigError(
                f"gamma is {list(self.gamma)}, but there are {count} milestones. "
                "Give one factor for each, or one number such as `gamma: 0.1`.",
                key="gamma",
            )

    def rate(self, step: int, base_lr: float, timeline: Timeline) -> float:
        return self._lr_after(bisect_right(self.milestones, step, key=timeline.step_at), base_lr)

    def peak_lr(self, base_lr: float) -> float:
        return self._lr_after(0, base_lr)

    def length_warning(self, epochs: int) -> str | None:
        listed = ", ".join(f"{milestone:g}" for milestone in self.milestones)
        remedy = "Give them as percentages of the run, such as `milestones: [67%, 92%]`."
        # A single milestone beyond the end is the usual way to ask for a constant learning rate.
        if len(self.milestones) > 1 and self.milestones[0] >= epochs:
            return f"The run ends before the milestones ({listed}), so it never decays. {remedy}"
        decays = self._lr_after(len(self.milestones), 1) < self.peak_lr(1)
        if decays and self.milestones[-1] < epochs / 2:
            return f"Most of the run lies after the milestones ({listed}), fully decayed. {remedy}"
        return None

    def _lr_after(self, passed: int, base_lr: float) -> float:
        if self.values is not None:
            return self.values[passed]
        if passed == 0:
            return base_lr
        if isinstance(self.gamma, Sequence):
            return base_lr * self.gamma[passed - 1]
        return base_lr * (self.gamma / 10 ** (passed - 1))


@dataclass
class _FiniteDecay(Decay):
    """A decay over `max_epochs`, by default the whole run. Later steps keep its last value."""

    __shared__: ClassVar[tuple[str, ...]] = ("epoch",)

    max_epochs: Duration | None = None
    epoch: Count | None = None

    def __post_init__(self) -> None:
        if not self.length:
            raise ConfigError("set max_epochs above 0, or the top-level epoch.", key="max_epochs")

    @property
    def length(self) -> float:
        return (self.epoch or 0) if self.max_epochs is None else self.max_epochs

    def _ignored_keys(self) -> Iterator[tuple[str, str]]:
        # A run that is only a little longer than the decay is allowed, with `length_warning`.
        if self.length < 0.75 * (self.epoch or 0) and self._ends_near_zero():
            reason = f"the learning rate is near zero from epoch {self.length:g} (max_epochs) on."
            yield "epoch", f"{reason} Set {type(self).__name__}'s max_epochs to 100%."

    def length_warning(self, epochs: int) -> str | None:
        remedy = "Set max_epochs to 100%, or leave it out."
        if self.length < epochs and self._ends_near_zero():
            return f"The learning rate is near zero from epoch {self.length:g} on. {remedy}"
        if self.length > 2 * epochs:
            return f"max_epochs is {self.length:g}, so the learning rate hardly decays. {remedy}"
        return None

    @abstractmethod
    def _ends_near_zero(self) -> bool: ...


@register
@dataclass
class CosineDecay(_FiniteDecay):
    """Half a cosine, from the end of the warm-up or of `flat_epochs` to the last plateau.

    `max_epochs` is the whole run by default.
    """

    use_warmup: bool = True
    min_lr_ratio: Fraction = 0.0
    last_plateau_epochs: Duration = 0
    flat_epochs: Duration = 0

    def rate(self, step: int, base_lr: float, timeline: Timeline) -> float:
        start = max(timeline.warmup_steps, timeline.step_at(self.flat_epochs))
        end = timeline.step_at(self.length)
        plateau = end - timeline.step_at(self.last_plateau_epochs)
        step, lowest = min(step, end - 1), base_lr * self.min_lr_ratio
        if step < start:
            return base_lr
        if step >= plateau:
            return lowest
        return _cosine(base_lr, lowest, (step - start) / (plateau - start))

    def length_warning(self, epochs: int) -> str | None:
        if self.last_plateau_epochs > epochs / 2:
            return (
                f"last_plateau_epochs is {self.last_plateau_epochs:g}, so most of the run is at "
                "the lowest learning rate. Give it as a percentage of the run, such as 5%."
            )
        return super().length_warning(epochs)

    def _ends_near_zero(self) -> bool:
        return self.min_lr_ratio < 0.001


@register
@dataclass
class OneCycle(_FiniteDecay):
    """A cosine rise to `base_lr` over the fraction `rise` of `max_epochs`, then a cosine fall.

    `max_epochs` is the whole run by default. It takes no warm-up.
    """

    rise: Fraction = 0.3
    start_factor: Fraction = 0.04
    end_factor: Fraction = 0.0001

    def rate(self, step: int, base_lr: float, timeline: Timeline) -> float:
        last = max(1, timeline.step_at(self.length) - 1)
        peak = round(self.rise * last)
        if step < peak:
            return base_lr * _cosine(self.start_factor, 1, step / peak)
        return base_lr * _cosine(1, self.end_factor, min(1, (step - peak) / max(1, last - peak)))

    def _ends_near_zero(self) -> bool:
        return self.end_factor < 0.001


@register
@dataclass
class CosineRestarts(Decay):
    """SGDR. Each cosine period is `period_mult` times as long and `gamma` times as high."""

    period_epochs: Duration
    period_mult: Count = 1
    gamma: Fraction = 1.0
    min_lr_ratio: Fraction = 0.0

    def __post_init__(self) -> None:
        if self.period_epochs <= 0:
            raise ConfigError("period_epochs must be above 0.", key="period_epochs")

    def rate(self, step: int, base_lr: float, timeline: Timeline) -> float:
        period = max(1, timeline.step_at(self.period_epochs))
        restarts, position = divmod(step, period) if self.period_mult == 1 else (0, step)
        while position >= period:
            restarts, position, period = restarts + 1, position - period, period * self.period_mult
        # The warm-up shortens the period in which it ends, so that restarts stay on their epochs.
        warm = max(0, timeline.warmup_steps - (step - position))
        peak = max(self.gamma**restarts, self.min_lr_ratio)
        return base_lr * _cosine(peak, self.min_lr_ratio, (position - warm) / (period - warm))


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2
