"""The sizes that a pipeline resizes its images to."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms import geometric, layout, photometric
from ppdet_lite.transforms.base import name_of
from ppdet_lite.transforms.pipeline import Pipeline, RandomSelect
from ppdet_lite.transforms.resizing import (
    BatchRandomResize,
    RandomResize,
    RandomShortSideResize,
    Resize,
    as_size,
)

logger = logging.getLogger(__name__)


_SIZE_TOLERANCE = 1.5
_RESIZES = (Resize, RandomResize, BatchRandomResize)
_KEEP_SIZES_EQUAL = (
    *(geometric.RandomFlip, geometric.Pad, layout.PadBatch, layout.NoOp),
    *(photometric.RandomDistort, photometric.AugmentHSV, photometric.NormalizeImage),
)


def has_fixed_size(pipeline: Pipeline, epochs: int) -> bool:
    """Whether the last transform that can change an image's size always gives the same."""
    last = next(
        (one for one in pipeline.steps[::-1] if not isinstance(one, _KEEP_SIZES_EQUAL)), None
    )
    if not isinstance(last, _RESIZES) or last.keep_ratio:
        return False
    if pipeline.active and not all(pipeline.active(name_of(last), n) for n in range(epochs)):
        return False
    return len(_target_sizes(last)) == 1


def warn_of_size_mismatch(training: Pipeline, evaluation: Pipeline) -> None:
    trained, evaluated = short_sides(training), short_sides(evaluation)
    if not trained or not evaluated:
        return
    smallest, largest, size = min(trained), max(trained), evaluated[-1]
    if not smallest / _SIZE_TOLERANCE <= size <= largest * _SIZE_TOLERANCE:
        logger.warning(
            "The model trains at %s px but is evaluated and exported at %d px (eval_size), so it "
            "will score poorly. Bring eval_size and the target_size in TrainReader together.",
            smallest if smallest == largest else f"{smallest} to {largest}",
            size,
        )


def short_sides(pipeline: Pipeline) -> list[int]:
    """The short sides that images are resized to. Batch transforms override sample transforms."""
    of_batches = list(_short_sides(pipeline.batch_transforms))
    return of_batches or list(_short_sides(pipeline.sample_transforms))


def _short_sides(transforms: Iterable[Any]) -> Iterator[int]:
    for one in transforms:
        if isinstance(one, RandomSelect):
            yield from _short_sides([*one.transforms1, *one.transforms2])
        elif isinstance(one, RandomShortSideResize):
            yield from one.short_side_sizes
        elif isinstance(one, _RESIZES):
            yield from map(min, _target_sizes(one))


def _target_sizes(resize: Any) -> list[Size]:
    is_list = getattr(resize, "random_size", False) or getattr(resize, "random_range", False)
    return list(
        dict.fromkeys(map(as_size, resize.target_size if is_list else [resize.target_size]))
    )
