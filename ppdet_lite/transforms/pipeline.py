"""Run a reader's sample transforms and batch transforms, and collate the results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Fraction, PixelScale, register
from ppdet_lite.structures import Objects, Sample
from ppdet_lite.structures.columns import columns_by_name, padded
from ppdet_lite.transforms.base import (
    BatchTransform,
    Context,
    LazyTransform,
    Transform,
    check_sample_transforms,
    name_of,
    run_on_batch,
    run_transform,
)
from ppdet_lite.transforms.host_batch import HostBatch, Normalization
from ppdet_lite.transforms.ignoring import stack_ignored
from ppdet_lite.transforms.lazy_sample import LazySample
from ppdet_lite.transforms.reading import find_pixel_scale
from ppdet_lite.transforms.resizing import BatchRandomResize, NewSize


@dataclass(eq=False)
class Pipeline:
    """Turns samples into a `HostBatch`."""

    sample_transforms: Sequence[Transform]
    batch_transforms: Sequence[Transform | BatchTransform] = ()
    fuse: bool = False  # run consecutive transforms in one pass; the objects come out the same
    active: Callable[[str, int], bool] | None = None  # whether a transform runs, by name and epoch
    pixel_scale: PixelScale | None = None  # for files of more than 8 bits

    def __post_init__(self) -> None:
        check_sample_transforms(self.sample_transforms, "sample_transforms")
        # A transform that depends on those before it has the method `at_position`.
        steps, count = self.steps, len(self.sample_transforms)
        for n, step in enumerate(steps):
            if hasattr(step, "at_position"):
                steps[n] = step.at_position(steps[:n], in_batch=n >= count)
        self.sample_transforms, self.batch_transforms = steps[:count], steps[count:]

    @property
    def steps(self) -> list[Any]:
        """The sample transforms, then the batch transforms."""
        return [*self.sample_transforms, *self.batch_transforms]

    def __call__(self, samples: Sequence[Sample]) -> HostBatch:
        context = Context()
        return self.collate([self.prepare(sample, context) for sample in samples], context)

    def for_images(self, images: Iterable[Sample | Path]) -> Pipeline:
        """A copy whose pixel scale, unless it is already set, is inferred from `images`."""
        return replace(self, pixel_scale=self.pixel_scale or find_pixel_scale(images))

    def coming_resize(self, context: Context) -> NewSize | None:
        """The resize that `collate` will start with, if any, given a copy of its `context`."""
        step = next(iter(self._select_active(self.batch_transforms, context)), None)
        return step.choose_size(context) if type(step) is BatchRandomResize else None

    def prepare(
        self, sample: Sample, context: Context, new_size: NewSize | None = None
    ) -> LazySample:
        """Run the sample transforms and decode. An unreadable image fails here, not later.

        With the batch's `coming_resize`, a JPEG is decoded at no larger a scale than that needs.
        """
        context = self._decode_drawn_samples(context)
        lazy = LazySample.of(sample, self.pixel_scale, self.fuse)
        for transform in self._select_active(self.sample_transforms, context):
            lazy = run_transform(transform, lazy, context)
        size = new_size(lazy.size) if new_size and lazy.normalization is None else None
        return replace(lazy, image=lazy.image.decode(size))

    def collate(self, samples: list[LazySample], context: Context) -> HostBatch:
        """Run the batch transforms, then pad and stack."""
        context = self._decode_drawn_samples(context)
        for transform in self._select_active(self.batch_transforms, context):
            samples = run_on_batch(transform, samples, context)
        return _stack(samples)

    def _select_active(self, transforms: Sequence[Any], context: Context) -> list[Any]:
        active = self.active
        return [step for step in transforms if not active or active(name_of(step), context.epoch)]

    def _decode_drawn_samples(self, context: Context) -> Context:
        if (draw := context.draw) is None:
            return context

        def draw_lazy() -> LazySample:
            return LazySample.of(draw(), self.pixel_scale, self.fuse)

        return replace(context, draw=lambda: draw_lazy().materialize(), draw_lazy=draw_lazy)


@register
@dataclass(frozen=True)
class RandomSelect(LazyTransform):
    """Apply `transforms1` with probability `p`, and otherwise `transforms2`."""

    __inject__ = ("transforms1", "transforms2")

    transforms1: Sequence[Transform]
    transforms2: Sequence[Transform]
    p: Fraction = 0.5

    def __post_init__(self) -> None:
        for key in self.__inject__:
            check_sample_transforms(getattr(self, key), key)

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        for transform in self.transforms1 if context.happens(self.p) else self.transforms2:
            sample = run_transform(transform, sample, context)
        return sample


def _stack(samples: list[LazySample]) -> HostBatch:
    if len({sample.normalization for sample in samples}) > 1:
        samples = [sample.normalize() for sample in samples]
    images = [sample.image.pixels() for sample in samples]
    extents = np.array([sample.size for sample in samples], np.int64)
    padded_sizes = extents + -extents % samples[0].stride
    height, width = padded_sizes.max(axis=0).tolist()
    pixels = np.zeros((len(images), height, width, 3), np.result_type(*{i.dtype for i in images}))
    for slot, image in zip(pixels, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    image_labels = [sample.source.label for sample in samples]

    return HostBatch(
        pixels=pixels,
        normalization=samples[0].normalization or Normalization(),
        extents=extents,
        padded_sizes=tuple(map(tuple, padded_sizes.tolist())),
        im_shape=np.array([sample.im_shape or sample.size for sample in samples], np.float32),
        scale_factor=np.array([sample.scale_factor for sample in samples], np.float32),
        image_ids=tuple(sample.source.image_id for sample in samples),
        paths=tuple(sample.source.path for sample in samples),
        metadata=tuple(sample.metadata for sample in samples),
        image_labels=None if None in image_labels else np.array(image_labels, np.int64),
        **stack_objects([sample.objects for sample in samples]),
        **stack_ignored(samples),
    )


def stack_objects(objects: Sequence[Objects]) -> dict[str, Any]:
    """The fields of `Targets`, on the host."""
    counts = tuple(map(len, objects))
    valid = np.arange(max(*counts, 1)) < np.array(counts)[:, None]

    def pad_field(name: str, dtype: type) -> NDArray[Any]:
        rows = np.concatenate([getattr(part, name) for part in objects])
        return padded(rows.astype(dtype), valid)

    columns = columns_by_name(objects).items()
    return {
        "boxes": pad_field("boxes", np.float32),
        "labels": pad_field("labels", np.int64),
        "valid": valid,
        "crowd": pad_field("crowd", np.bool_),
        "weights": pad_field("weights", np.float32),
        "counts": counts,
        "extra": {name: parts[0].collate(parts, valid) for name, parts in columns},
    }
