"""The epochs in which each transform runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ppdet_lite.config import Epochs
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.errors import ConfigError, did_you_mean


@dataclass(frozen=True)
class EpochRange:
    """From `start_epoch` up to, but not including, `stop_epoch`."""

    start_epoch: Epochs = 0
    stop_epoch: Epochs | None = None

    def __contains__(self, epoch: int) -> bool:
        return self.start_epoch <= epoch and (self.stop_epoch is None or epoch < self.stop_epoch)


@dataclass(frozen=True)
class TransformSchedule:
    """A transform runs in the epochs that lie in all the ranges given for its class."""

    ranges: tuple[tuple[str, EpochRange], ...]
    ignored_keys: tuple[tuple[str, str], ...] = ()  # keys of the reader, each with the reason

    @classmethod
    def of(
        cls,
        schedulers: Sequence[Mapping[str, EpochRange]],
        first_epochs: Mapping[str, int | None],
        transforms: Sequence[Any],
    ) -> TransformSchedule:
        """In `first_epochs`, as in `mixup_epoch`, -1 is never, 0 always, N the first N."""
        ranges = [item for scheduler in schedulers for item in scheduler.items()]
        present = [type(transform).__name__ for transform in transforms]
        ignored = []
        for name in (name for name, _ in ranges if name not in present):
            reason = f"{name} is not among the reader's transforms.{did_you_mean(name, present)}"
            if name not in REGISTRY:
                raise ConfigError(reason, key="transform_schedulers")
            ignored.append(("transform_schedulers", reason))
        for name, stop in first_epochs.items():
            key = f"{name.lower()}_epoch"
            if stop is None and name in present:
                raise ConfigError(
                    f"{name} would never run without {key}. Set that to 0 for all epochs, to 80% "
                    "for most, or to -1 for none.",
                    key="sample_transforms",
                )
            if stop is not None and stop >= 0 and name not in present:
                ignored.append((key, f"add {name} to TrainReader.sample_transforms."))
            ranges.append((name, EpochRange(0, -1 if stop is None else stop or None)))
        return cls(tuple(ranges), tuple(ignored))

    def __call__(self, name: str, epoch: int) -> bool:
        return all(epoch in epochs for scheduled, epochs in self.ranges if scheduled == name)
