"""Samplers, which choose the samples of each batch on each rank. They have no state."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class BatchIndex(NamedTuple):
    epoch: int
    batch: int


class Stream(enum.IntEnum):
    """Each use of random numbers has its own independent stream."""

    SHUFFLE = 0
    SAMPLE = 1
    BATCH = 2


def make_rng(seed: int, stream: Stream, epoch: int, position: int = 0) -> np.random.Generator:
    key = np.random.SeedSequence(seed % 2**64, spawn_key=(int(stream), epoch, position))
    return np.random.default_rng(key)


@dataclass(frozen=True)
class Sampler:
    """Every sample once, in the data set's order. Whole batches go to the ranks in turn."""

    samples: int
    batch_size: int
    seed: int
    rank: int
    world_size: int

    def __len__(self) -> int:
        return len(range(self.rank, math.ceil(self.samples / self.batch_size), self.world_size))

    def positions(self, batch: int) -> range:
        """The positions of this rank's batch within an epoch, counted over all ranks."""
        first = (batch * self.world_size + self.rank) * self.batch_size
        return range(first, min(first + self.batch_size, self.samples))

    def sample_index(self, epoch: int, position: int) -> int:
        return position

    def batches_from(self, epoch: int, batch: int) -> Iterator[BatchIndex]:
        """This batch and those after it, for prefetching. Evaluation ignores the epoch."""
        return (BatchIndex(0, number) for number in range(batch, len(self)))


@dataclass(frozen=True)
class TrainingSampler(Sampler):
    """A new permutation in each epoch. Each rank takes an equal shard of each global batch."""

    repeat: int
    shuffle: bool
    drop_last: bool

    def __len__(self) -> int:
        full, rest = divmod(self.samples * self.repeat, self.batch_size * self.world_size)
        return full + (rest > 0 and not self.drop_last)

    def positions(self, batch: int) -> range:
        """A short last batch is filled from the epoch's start until it divides among the ranks."""
        first = batch * self.batch_size * self.world_size
        remaining = self.samples * self.repeat - first
        shard = min(self.batch_size, math.ceil(remaining / self.world_size))
        return range(first + self.rank * shard, first + (self.rank + 1) * shard)

    def sample_index(self, epoch: int, position: int) -> int:
        if self.shuffle:
            total = self.samples * self.repeat
            position = int(_permutation(self.seed, epoch, total)[position % total])
        return position % self.samples

    def batches_from(self, epoch: int, batch: int) -> Iterator[BatchIndex]:
        steps = itertools.count(epoch * len(self) + batch)
        return (BatchIndex(*divmod(step, len(self))) for step in steps)


@lru_cache(maxsize=1)
def _permutation(seed: int, epoch: int, length: int) -> NDArray[np.int64]:
    return make_rng(seed, Stream.SHUFFLE, epoch).permutation(length)
