"""TrainReader, EvalReader and TestReader. Calling one with a data set gives a `Loader`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ppdet_lite import machine
from ppdet_lite.config import Count, Epochs, NonNegative, PixelScale, register
from ppdet_lite.datasets import Dataset
from ppdet_lite.datasets.completeness import require_all_images
from ppdet_lite.errors import ConfigError, import_extra
from ppdet_lite.loader.cache import ImageCache
from ppdet_lite.loader.loader import Loader
from ppdet_lite.loader.sampler import Sampler, TrainingSampler
from ppdet_lite.loader.source import BatchSource
from ppdet_lite.loader.transform_schedule import EpochRange, TransformSchedule
from ppdet_lite.redaction import TOKEN_VARIABLE
from ppdet_lite.transforms import Pipeline, check_label_sizes
from ppdet_lite.transforms.base import check_sample_transforms, name_of
from ppdet_lite.transforms.geometric import refuse_offset_padding
from ppdet_lite.transforms.mixing import MIXING_TRANSFORMS

_MAX_DEFAULT_WORKERS = 8
_MAX_EPOCH_IMAGES = 100_000_000  # each worker keeps their order in memory
_BEFORE_AUGMENT = ("Decode", *MIXING_TRANSFORMS)
_ADDRESS = re.compile(r"(?:https?://)?(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", re.ASCII)


@dataclass(frozen=True)
class InputsDef:
    image_shape: Sequence[int | None] | None = None
    """In `TestReader`: the input of an export."""
    num_max_boxes: int | None = None
    """No effect: a batch is padded to fit all its boxes."""


@dataclass
class _Reader:
    """The keys that all readers have."""

    __inject__: ClassVar[tuple[str, ...]] = ("sample_transforms", "batch_transforms")
    __shared__ = ("pixel_scale",)

    sample_transforms: Sequence[Any] | None = ()
    batch_transforms: Sequence[Any] | None = ()
    """These run on each image, and then on each batch."""
    batch_size: Count = 1
    """For each rank. In evaluation and prediction, only images of one padded size run together, so
    it does not change the boxes."""
    inputs_def: InputsDef = InputsDef()
    collate_batch: bool = True
    use_shared_memory: bool = False
    num_classes: int | None = None
    """No effect: targets have one layout, batches never pass through `/dev/shm`, and no transform
    needs the number of classes."""
    pixel_scale: PixelScale | None = None

    def __post_init__(self) -> None:
        per_sample, per_batch = self.sample_transforms or (), self.batch_transforms or ()
        self.pipeline = Pipeline(per_sample, per_batch, pixel_scale=self.pixel_scale)

    def __call__(
        self,
        dataset: Dataset,
        worker_num: int | None = None,
        *,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> Loader:
        sampler = self._make_sampler(dataset, seed, rank, world_size)
        if worker_num is None:
            worker_num = min(machine.cores_of_this_rank(), _MAX_DEFAULT_WORKERS)
        workers = max(0, min(worker_num, machine.usable_cores(), len(sampler)))
        pipeline, cache = self.pipeline.for_images(dataset), self.make_cache(dataset, workers)
        return self._make_loader(BatchSource(dataset, pipeline, sampler, cache), workers)

    def _make_loader(self, source: BatchSource, workers: int) -> Loader:
        return Loader(source, workers)

    def _make_sampler(self, dataset: Dataset, seed: int, rank: int, world_size: int) -> Sampler:
        return Sampler(len(dataset), self.batch_size, seed, rank, world_size)

    def make_cache(self, dataset: Dataset, workers: int) -> ImageCache | None:
        return None


@register
@dataclass
class TrainReader(_Reader):
    """Shuffles and augments. An unreadable image is replaced by another, and reported."""

    __inject__ = (*_Reader.__inject__, "augment")

    shuffle: bool = True
    """Draw a new order for each epoch."""
    drop_last: bool = True
    """Leave out an epoch's last batch if it is not full."""
    mixup_epoch: Epochs | None = None
    cutmix_epoch: Epochs | None = None
    mosaic_epoch: Epochs | None = None
    """For how many epochs from the start `Mixup`, `Cutmix` and `Mosaic` run: 0 is all, and -1 none.
    Without its key, the transform never runs."""
    transform_schedulers: Sequence[Mapping[str, EpochRange]] | None = None
    """`[RandomCrop: {start_epoch: 0, stop_epoch: 80%}]` runs a transform only in those epochs."""
    fuse_transforms: bool = True
    """Expand, crop, flip, colour and resize share one pass over the pixels. A JPEG is decoded at
    1/2, 1/4 or 1/8 of its size if that leaves enough pixels for the resize, and `random_interp`
    uses cubic in place of Lanczos. The boxes are the same either way."""
    cache_mb: NonNegative | None = None
    """Memory for decoded images, for each rank. It does not change the batches. By default only
    JPEGs that training shrinks 4 times or more are kept, in at most 1,024 MB or a sixteenth of the
    machine's memory. 0 keeps none."""
    augment: Sequence[Any] | None = ()
    """More transforms, without restating the config's. They run once the image is decoded and
    mixed, since the later steps may resize, pad or normalise it."""
    servers: Sequence[str] | None = ()
    """The `HOST:PORT` of each `ppdet-lite serve-data`. They do not change the batches."""

    def __post_init__(self) -> None:
        for number, address in enumerate(self.servers or (), 1):
            if not ((match := _ADDRESS.fullmatch(address)) and 0 < int(match[1]) < 2**16):
                raise ConfigError(  # it is not quoted, since it may hold a token
                    f"entry {number} of servers is not HOST:PORT. Correct it. A token goes in the "
                    f"variable {TOKEN_VARIABLE}.",
                    key="servers",
                )
        for key in ("sample_transforms", "augment"):
            check_sample_transforms(getattr(self, key) or (), key)
        steps = list(self.sample_transforms or ())
        places = (n for n, step in enumerate(steps, 1) if name_of(step) in _BEFORE_AUGMENT)
        place = max(places, default=0)
        self.sample_transforms = [*steps[:place], *(self.augment or ()), *steps[place:]]
        super().__post_init__()
        stop_epochs = {
            "Mixup": self.mixup_epoch,
            "Cutmix": self.cutmix_epoch,
            "Mosaic": self.mosaic_epoch,
        }
        names = [type(transform).__name__ for transform in self.pipeline.steps]
        self._schedule = TransformSchedule(self.transform_schedulers or (), stop_epochs, names)
        self.pipeline.fuse, self.pipeline.active = self.fuse_transforms, self._schedule.is_active

    def _ignored_keys(self) -> Sequence[tuple[str, str]]:
        return self._schedule.ignored_keys

    def _make_loader(self, source: BatchSource, workers: int) -> Loader:
        if not self.servers:
            return Loader(source, workers)
        import_extra("safetensors", "train")
        from ppdet_lite.loader.remote import RemoteLoader

        return RemoteLoader(source, workers, list(dict.fromkeys(self.servers)))

    def _make_sampler(self, dataset: Dataset, seed: int, rank: int, world_size: int) -> Sampler:
        size, repeat = self.batch_size, dataset.repeat
        if (images := len(dataset) * repeat) < (needed := size * world_size):
            ranks = f" on each of {world_size} ranks, {needed} in all" if world_size > 1 else ""
            most = images // world_size
            remedy = f"Set TrainReader.batch_size to {most} or less" if most else "Use fewer ranks"
            raise ConfigError(
                f"TrainReader.batch_size is {size}{ranks}, but the data set {dataset.source} has "
                f"only {images} images. {remedy}, or raise TrainDataset.repeat."
            )
        if images > _MAX_EPOCH_IMAGES:
            raise ConfigError(
                f"An epoch has at most {_MAX_EPOCH_IMAGES:,} images. Lower TrainDataset.repeat."
            )
        return TrainingSampler(
            len(dataset), size, seed, rank, world_size, repeat, self.shuffle, self.drop_last
        )

    def make_cache(self, dataset: Dataset, workers: int) -> ImageCache | None:
        if self.cache_mb is None:
            return ImageCache.for_large_jpegs(len(dataset), max(workers, 1))
        limit = int(self.cache_mb * 2**20)
        return ImageCache(len(dataset), limit, max(workers, 1)) if limit else None


@dataclass
class _SequentialReader(_Reader):
    """Reads every image exactly once, in order. An unreadable image is an error."""

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_offset_padding(self.pipeline.steps)


@register
@dataclass
class EvalReader(_SequentialReader):
    """Refuses a data set with missing images or mismatched labels, whose metrics would be wrong."""

    def _make_sampler(self, dataset: Dataset, seed: int, rank: int, world_size: int) -> Sampler:
        require_all_images(dataset)
        check_label_sizes(dataset)
        return super()._make_sampler(dataset, seed, rank, world_size)


@register
@dataclass
class TestReader(_SequentialReader):
    """For prediction and export."""

    __test__ = False  # pytest would collect it by its name

    fuse_normalize: bool = False
    """An export normalises the image itself, so its graph takes pixels from 0 to 255."""


@register
class EvalMOTReader(TestReader):
    """As TestMOTReader, for a config that lacks that."""


@register
class TestMOTReader(TestReader):
    """In a config for tracking, this takes the place of TestReader."""
