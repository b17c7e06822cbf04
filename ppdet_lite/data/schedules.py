"""The epochs in which each transform runs."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ppdet_lite.config import Epochs
from ppdet_lite.errors import did_you_mean

logger = logging.getLogger(__name__)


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

    @classmethod
    def of(
        cls,
        schedulers: Sequence[Mapping[str, EpochRange]],
        first_epochs: Mapping[str, int | None],
        transforms: Sequence[Any],
    ) -> TransformSchedule:
        """In `first_epochs`, as in `mixup_epoch`, -1 or None is never, 0 always, N the first N."""
        ranges = [item for scheduler in schedulers for item in scheduler.items()]
        present = [type(transform).__name__ for transform in transforms]
        for name, _ in ranges:
            if name not in present:
                logger.warning(
                    "TrainReader.transform_schedulers names %s, which is not among the reader's "
                    "transforms.%s",
                    name,
                    did_you_mean(name, present),
                )
        for name, stop in first_epochs.items():
            if stop is None and name in present:
                logger.warning(
                    "TrainReader lists %s, but it will not run without %s_epoch. Set that to 0 "
                    "for all epochs, to 80%% for most, or to -1 for none.",
                    name,
                    name.lower(),
                )
            ranges.append((name, EpochRange(0, -1 if stop is None else stop or None)))
        return cls(tuple(ranges))

    def __call__(self, name: str, epoch: int) -> bool:
        return all(epoch in epochs for scheduled, epochs in self.ranges if scheduled == name)
