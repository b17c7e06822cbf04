"""Checks before the first step, of what would otherwise go wrong only at the first evaluation."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from ppdet_lite.engine.evaluator import Evaluator
from ppdet_lite.engine.network import evaluating
from ppdet_lite.transforms import Pipeline
from ppdet_lite.transforms.pipeline import RandomSelect
from ppdet_lite.transforms.resizing import (
    BatchRandomResize,
    RandomResize,
    RandomShortSideResize,
    Resize,
    as_size,
)

logger = logging.getLogger(__name__)

_SIZE_TOLERANCE = 1.5


def try_one_batch(evaluator: Evaluator) -> None:
    with evaluator.loader as loader, evaluating(evaluator.network.model):
        if (batch := next(iter(loader), None)) is not None:
            evaluator.network.detect(batch)


def warn_of_size_mismatch(training: Pipeline, evaluation: Pipeline) -> None:
    trained, evaluated = _short_sides(training), _short_sides(evaluation)
    if not trained or not evaluated:
        return
    least, most, size = min(trained), max(trained), evaluated[-1]
    if not least / _SIZE_TOLERANCE <= size <= most * _SIZE_TOLERANCE:
        logger.warning(
            "The model trains at %s px but is evaluated and exported at %d px (eval_size), so it "
            "will score poorly. Bring eval_size and the target_size in TrainReader together.",
            *(least if least == most else f"{least} to {most}", size),
        )


def _short_sides(pipeline: Pipeline) -> list[int]:
    """Those that images are resized to. A batch transform overrides the sample transforms."""
    return list(_targets(pipeline.batch_transforms)) or list(_targets(pipeline.sample_transforms))


def _targets(transforms: Iterable[Any]) -> Iterator[int]:
    for one in transforms:
        if isinstance(one, RandomSelect):
            yield from _targets([*one.transforms1, *one.transforms2])
        elif isinstance(one, RandomShortSideResize):
            yield from one.short_side_sizes
        elif isinstance(one, Resize | RandomResize | BatchRandomResize):
            is_list = getattr(one, "random_size", False) or getattr(one, "random_range", False)
            sizes: Any = one.target_size if is_list else [one.target_size]
            yield from (min(as_size(size)) for size in sizes)
