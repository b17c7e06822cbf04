"""Which samples make up each batch of each rank. Everything here is a pure function."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


class Stream(enum.IntEnum):
    """The purposes of random numbers, which must not share any."""

    SHUFFLE = 0
    SAMPLE = 1
    BATCH = 2


def generator(seed: int, stream: Stream, epoch: int, position: int = 0) -> np.random.Generator:
    key = np.random.SeedSequence(seed % 2**64, spawn_key=(int(stream), epoch, position))
    return np.random.default_rng(key)


@dataclass(frozen=True)
class Order:
    """Samples in the data set's order. Whole batches are dealt to the ranks in turn."""

    samples: int
    batch_size: int
    seed: int
    rank: int
    world_size: int

    def __len__(self) -> int:
        return len(range(self.rank, math.ceil(self.samples / self.batch_size), self.world_size))

    def positions(self, batch: int) -> range:
        """The places, in an epoch over all ranks, of this rank's batch."""
        first = (batch * self.world_size + self.rank) * self.batch_size
        return range(first, min(first + self.batch_size, self.samples))

    def index(self, epoch: int, position: int) -> int:
        """The sample at this place."""
        return position


@dataclass(frozen=True)
class TrainingOrder(Order):
    """One permutation an epoch. Each rank takes an equal slice of each global batch."""

    repeat: int
    shuffle: bool
    drop_last: bool

    def __len__(self) -> int:
        whole, rest = divmod(self.samples * self.repeat, self.batch_size * self.world_size)
        return whole + (rest > 0 and not self.drop_last)

    def positions(self, batch: int) -> range:
        """A short last batch wraps round to the epoch's start until it divides among the ranks."""
        first = batch * self.batch_size * self.world_size
        left = self.samples * self.repeat - first
        share = min(self.batch_size, math.ceil(left / self.world_size))
        return range(first + self.rank * share, first + (self.rank + 1) * share)

    def index(self, epoch: int, position: int) -> int:
        if self.shuffle:
            total = self.samples * self.repeat
            position = int(_permutation(self.seed, epoch, total)[position % total])
        return position % self.samples


@lru_cache(maxsize=1)
def _permutation(seed: int, epoch: int, length: int) -> NDArray[np.int64]:
    return generator(seed, Stream.SHUFFLE, epoch).permutation(length)
