"""The three readers of a config. Each makes a loader of a data set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from ppdet_lite import machine
from ppdet_lite.config import Between, Count, Epochs, NonNegative, register
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.errors import ConfigError, DataError
from ppdet_lite.loader.cache import ImageCache
from ppdet_lite.loader.loader import Loader
from ppdet_lite.loader.order import Order, TrainingOrder
from ppdet_lite.loader.schedules import EpochRange, TransformSchedule
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.transforms import Pipeline, check_label_sizes
from ppdet_lite.transforms.placing import refuse_shifting

_MOST_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class InputsDef:
    """`image_shape` is the input of an exported model. Batches are padded to fit their boxes."""

    image_shape: Sequence[int | None] | None = None
    num_max_boxes: int | None = None


@dataclass
class _Reader:
    """The keys of every reader.

    `collate_batch`, `use_shared_memory` and `num_classes` change nothing: targets have one layout,
    batches never pass through /dev/shm, and no transform needs the number of classes.
    """

    __inject__ = ("sample_transforms", "batch_transforms")
    __shared__ = ("pixel_scale",)

    sample_transforms: Sequence[Any] | None = ()
    batch_transforms: Sequence[Any] | None = ()
    batch_size: Count = 1
    inputs_def: InputsDef = InputsDef()
    collate_batch: bool = True
    use_shared_memory: bool = False
    num_classes: int | None = None
    pixel_scale: Annotated[float, Between(0.001)] | None = None

    def __post_init__(self) -> None:
        per_sample, per_batch = self.sample_transforms or (), self.batch_transforms or ()
        self.pipeline = Pipeline(per_sample, per_batch, pixel_scale=self.pixel_scale)


@register
@dataclass
class TrainReader(_Reader):
    """Shuffles and augments. An unreadable image is replaced by another, and reported."""

    shuffle: bool = True
    drop_last: bool = True
    mixup_epoch: Epochs | None = None
    mosaic_epoch: Epochs | None = None
    transform_schedulers: Sequence[Mapping[str, EpochRange]] | None = None
    fuse_transforms: bool = True
    cache_mb: NonNegative = 0

    def __post_init__(self) -> None:
        per_sample, per_batch = self.sample_transforms or (), self.batch_transforms or ()
        self._schedule = TransformSchedule.of(
            self.transform_schedulers or (),
            {"Mixup": self.mixup_epoch, "Mosaic": self.mosaic_epoch},
            [*per_sample, *per_batch],
        )
        self.pipeline = Pipeline(
            per_sample,
            per_batch,
            fuse=self.fuse_transforms,
            active=self._schedule,
            pixel_scale=self.pixel_scale,
        )

    def __call__(
        self,
        dataset: Dataset,
        worker_num: int | None = None,
        *,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> Loader:
        self._refuse_too_few_images(dataset, world_size)
        order = TrainingOrder(
            *(len(dataset), self.batch_size, seed, rank, world_size),
            repeat=dataset.repeat,
            shuffle=self.shuffle,
            drop_last=self.drop_last,
        )
        workers = _worker_count(worker_num, len(order))
        limit = int(self.cache_mb * 2**20)
        cache = ImageCache(len(dataset), limit, max(workers, 1)) if limit else None
        source = BatchSource(
            dataset, self.pipeline.for_images(dataset), order, training=True, cache=cache
        )
        return Loader(source, workers)

    def _ignored_keys(self) -> Sequence[tuple[str, str]]:
        return self._schedule.ignored_keys

    def _refuse_too_few_images(self, dataset: Dataset, world_size: int) -> None:
        images, needed = len(dataset) * dataset.repeat, self.batch_size * world_size
        if needed <= images:
            return
        ranks = f" on each of {world_size} ranks, {needed} in all" if world_size > 1 else ""
        most = images // world_size
        remedy = f"Set TrainReader.batch_size to {most} or less" if most else "Use fewer ranks"
        raise ConfigError(
            f"TrainReader.batch_size is {self.batch_size}{ranks}, but the data set "
            f"{dataset.source} has only {images} images. {remedy}, or raise TrainDataset.repeat."
        )


@dataclass
class _OrderedReader(_Reader):
    """Every image exactly once, in order. An unreadable one is an error."""

    shuffle: Literal[False] = False
    drop_last: Literal[False] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_shifting([*self.pipeline.sample_transforms, *self.pipeline.batch_transforms])

    def __call__(
        self,
        dataset: Dataset,
        worker_num: int | None = None,
        *,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> Loader:
        self._check(dataset)
        order = Order(len(dataset), self.batch_size, seed, rank, world_size)
        source = BatchSource(dataset, self.pipeline.for_images(dataset), order)
        return Loader(source, _worker_count(worker_num, len(order)))

    def _check(self, dataset: Dataset) -> None:
        pass


@register
@dataclass
class EvalReader(_OrderedReader):
    """Refuses a data set with missing images or unfit labels, whose score would mislead."""

    def _check(self, dataset: Dataset) -> None:
        if dataset.missing:
            raise DataError(
                f"{dataset.source} labels images that do not exist: {some_of(dataset.missing, 5)}. "
                "A score without them would mislead. Restore them, or remove them from that file."
            )
        check_label_sizes(dataset)


@register
@dataclass
class TestReader(_OrderedReader):
    """For prediction and export. `fuse_normalize` moves normalisation into an exported model."""

    __test__ = False  # pytest would collect it by its name

    fuse_normalize: bool = False


def _worker_count(worker_num: int | None, batches: int) -> int:
    if worker_num is None:
        worker_num = min(machine.cores_of_this_rank(), _MOST_DEFAULT_WORKERS)
    return max(0, min(worker_num, machine.usable_cores(), batches))
