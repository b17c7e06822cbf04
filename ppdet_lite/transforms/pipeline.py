"""Running a reader's two lists of transforms, from samples to a batch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import Fraction, register
from ppdet_lite.structures import Sample
from ppdet_lite.structures.columns import columns_by_name, padded
from ppdet_lite.transforms.base import (
    BatchTransform,
    Context,
    Edit,
    Transform,
    check_sample_transforms,
    name_of,
    run,
    run_on_batch,
)
from ppdet_lite.transforms.draft import Draft
from ppdet_lite.transforms.host_batch import HostBatch, Normalization
from ppdet_lite.transforms.reading import find_pixel_scale
from ppdet_lite.transforms.resizing import BatchRandomResize

Prepared = Draft


def always(name: str, epoch: int) -> bool:
    return True


class Pipeline:
    """With `fuse`, neighbouring edits share one pass over the pixels; the objects are the same.

    `active(class name, epoch)` says whether a transform runs. `pixel_scale` is the value that is
    white in image files of more than 8 bits.
    """

    def __init__(
        self,
        sample_transforms: Sequence[Transform],
        batch_transforms: Sequence[Transform | BatchTransform] = (),
        *,
        fuse: bool = False,
        active: Callable[[str, int], bool] = always,
        pixel_scale: float | None = None,
    ) -> None:
        check_sample_transforms(sample_transforms, "sample_transforms")
        self.sample_transforms = tuple(sample_transforms)
        self.batch_transforms = tuple(batch_transforms)
        self.fuse = fuse
        self.active = active
        self.pixel_scale = pixel_scale

    def __call__(self, samples: Sequence[Sample]) -> HostBatch:
        context = Context()
        return self.collate([self.prepare(sample, context) for sample in samples], context)

    def for_images(self, images: Iterable[Sample | Path]) -> Pipeline:
        """This pipeline, with one pixel scale for all `images` if it has none of its own."""
        other = copy.copy(self)
        other.pixel_scale = self.pixel_scale or find_pixel_scale(images)
        return other

    def prepare(self, sample: Sample, context: Context) -> Prepared:
        """Decode and run the sample transforms. An unreadable image fails here, not later."""
        context = self._with_decoded_partners(context)
        draft = Draft.of(sample, self.pixel_scale, fuse=self.fuse)
        for transform in self._running(self.sample_transforms, context):
            draft = run(transform, draft, context)
        following = next(iter(self._running(self.batch_transforms, context)), None)
        resized_next = isinstance(following, BatchRandomResize)
        largest = following.largest(draft.size) if following and resized_next else None
        return replace(draft, picture=draft.picture.loaded(largest))

    def collate(self, prepared: Sequence[Prepared], context: Context) -> HostBatch:
        """Run the batch transforms, then pad and stack."""
        context = self._with_decoded_partners(context)
        drafts = list(prepared)
        for transform in self._running(self.batch_transforms, context):
            drafts = run_on_batch(transform, drafts, context)
        return _stacked(drafts)

    def _running(self, transforms: Sequence[Any], context: Context) -> list[Any]:
        return [step for step in transforms if self.active(name_of(step), context.epoch)]

    def _with_decoded_partners(self, context: Context) -> Context:
        if (draw := context.draw) is None:
            return context
        return replace(context, draw=lambda: Draft.of(draw(), self.pixel_scale).sample())


@register
@dataclass(frozen=True)
class RandomSelect(Edit):
    """The first list of transforms with probability `p`, or else the second."""

    __inject__ = ("transforms1", "transforms2")

    transforms1: Sequence[Transform]
    transforms2: Sequence[Transform]
    p: Fraction = 0.5

    def __post_init__(self) -> None:
        for key in self.__inject__:
            check_sample_transforms(getattr(self, key), key)

    def edit(self, draft: Draft, context: Context) -> Draft:
        for transform in self.transforms1 if context.happens(self.p) else self.transforms2:
            draft = run(transform, draft, context)
        return draft


def _stacked(drafts: list[Draft]) -> HostBatch:
    if len({draft.normalization for draft in drafts}) > 1:
        drafts = [draft.normalized() for draft in drafts]
    images = [draft.picture.pixels() for draft in drafts]
    extents = np.array([draft.size for draft in drafts], np.int64)
    padded_sizes = extents + -extents % drafts[0].stride
    height, width = padded_sizes.max(axis=0).tolist()
    pixels = np.zeros((len(images), height, width, 3), np.result_type(*{i.dtype for i in images}))
    for slot, image in zip(pixels, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image

    objects = [draft.objects for draft in drafts]
    counts = tuple(map(len, objects))
    valid = np.arange(max(*counts, 1)) < np.array(counts)[:, None]

    def collated(field: str, dtype: type) -> NDArray[Any]:
        return padded(np.concatenate([getattr(one, field) for one in objects]).astype(dtype), valid)

    return HostBatch(
        pixels=pixels,
        normalization=drafts[0].normalization or Normalization(),
        extents=extents,
        padded_sizes=tuple(map(tuple, padded_sizes.tolist())),
        im_shape=np.array([draft.im_shape or draft.size for draft in drafts], np.float32),
        scale_factor=np.array([draft.scale_factor for draft in drafts], np.float32),
        image_ids=tuple(draft.origin.image_id for draft in drafts),
        paths=tuple(draft.origin.path for draft in drafts),
        boxes=collated("boxes", np.float32),
        labels=collated("labels", np.int64),
        valid=valid,
        crowd=collated("crowd", np.bool_),
        weights=collated("weights", np.float32),
        counts=counts,
        extra={name: own[0].collate(own, valid) for name, own in columns_by_name(objects).items()},
    )
