"""Making one batch on the host: the work that a worker process does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ppdet_lite.datasets import Dataset
from ppdet_lite.errors import DataError, UserError
from ppdet_lite.loader.cache import ImageCache
from ppdet_lite.loader.order import Order, Stream, generator
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import Context, HostBatch, Pipeline
from ppdet_lite.transforms.base import TransformError
from ppdet_lite.transforms.labelled import label_size, scaled_to
from ppdet_lite.transforms.objects import clipped, have_area
from ppdet_lite.transforms.reading import warn_once

_MOST_REPLACEMENTS = 50


class LoaderError(RuntimeError):
    """Making a batch raised something other than a UserError. The message names the image."""


class BatchIndex(NamedTuple):
    epoch: int
    batch: int


class Loaded(NamedTuple):
    batch: HostBatch
    skipped: tuple[str, ...] = ()


@dataclass(frozen=True)
class BatchSource:
    """A batch depends on its task alone: not on the process, nor on the batches before it."""

    dataset: Dataset
    pipeline: Pipeline
    order: Order
    training: bool = False
    cache: ImageCache | None = None

    def load(self, task: BatchIndex, worker: int = 0) -> Loaded:
        skipped: list[str] = []
        positions = self.order.positions(task.batch)
        prepared = [self._prepare(task.epoch, position, worker, skipped) for position in positions]
        # All ranks draw alike here, so that none waits for another with a larger random size.
        context = Context(task.epoch, generator(self.order.seed, Stream.BATCH, *task), None)
        with _naming(*(path for path, _ in prepared)):
            batch = self.pipeline.collate([item for _, item in prepared], context)
        return Loaded(batch, tuple(skipped))

    def paths(self, task: BatchIndex) -> list[Path]:
        positions = self.order.positions(task.batch)
        return [self.dataset[self.order.index(task.epoch, place)].path for place in positions]

    def _prepare(
        self, epoch: int, position: int, worker: int, skipped: list[str]
    ) -> tuple[Path, Any]:
        rng = generator(self.order.seed, Stream.SAMPLE, epoch, position)

        def any_index() -> int:
            return int(rng.integers(len(self.dataset)))

        context = Context(epoch, rng, lambda: self._sample(any_index(), worker))
        index = self.order.index(epoch, position)
        reasons: dict[str, None] = {}
        for _ in range(_MOST_REPLACEMENTS):
            try:
                sample = self._sample(index, worker)
                with _naming(sample.path):
                    prepared = self.pipeline.prepare(sample, context)
            except DataError as error:
                if not self.training:
                    raise
                reasons[str(error)] = None
                index = any_index()
            else:
                skipped.extend(reasons)
                return sample.path, prepared
        raise DataError(
            f"{_MOST_REPLACEMENTS} images in a row from {self.dataset.source} could not be used. "
            f"The first: {next(iter(reasons))}"
        )

    def _sample(self, index: int, worker: int) -> Sample:
        if not self.training:
            return self.dataset[index]
        sample = _within_image(self.dataset.training_sample(index))
        if self.cache is None or sample.image is not None:
            return sample
        image = self.cache.read(index, sample, worker, self.pipeline.pixel_scale)
        return replace(scaled_to(sample, (image.shape[0], image.shape[1])), image=image)


def _within_image(sample: Sample) -> Sample:
    """Clip the boxes, and drop those that lie wholly outside."""
    if sample.image is not None:
        return sample
    boxes = sample.objects.boxes
    if sample.size and (clipped(sample.objects, sample.size).boxes == boxes).all():
        return sample
    objects = clipped(sample.objects, label_size(sample))
    if not (visible := have_area(objects.boxes)).all():
        warn_once(f"{sample.path} has a box wholly outside it, which marks nothing to learn.")
    return replace(sample, objects=objects.select(visible))


@contextmanager
def _naming(*paths: Path) -> Iterator[None]:
    """Make sure that an exception says which images it is about."""
    try:
        yield
    except UserError as error:
        if not any(path.name in str(error) for path in paths):
            error.args = (f"{error} (while loading {', '.join(map(str, paths))})",)
        raise
    except TransformError as error:
        raise LoaderError(str(error)) from error.__cause__
    except Exception as error:
        raise LoaderError(f"{error!r} while loading {', '.join(map(str, paths))}") from error
