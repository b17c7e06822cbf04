"""Resize transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

import cv2

from ppdet_lite.config import Between, Count, register
from ppdet_lite.errors import ConfigError
from ppdet_lite.structures.geometry import Size
from ppdet_lite.transforms.base import Context, LazyBatchTransform, LazyTransform
from ppdet_lite.transforms.lazy_sample import LazySample

Interp = Literal[0, 1, 2, 3, 4]
"""OpenCV's codes for nearest, linear, cubic, area and Lanczos."""

MAX_SIDE = 16384  # pixels of a model's input
Side = Annotated[int, Between(1, MAX_SIDE)]
TargetSize = Side | tuple[Side, Side]
NewSize = Callable[[Size], Size]


def as_size(target: Any) -> Size:
    return (target, target) if isinstance(target, int) else (target[0], target[1])


def scaled_size(size: Size, scale: float) -> Size:
    return max(int(size[0] * scale + 0.5), 1), max(int(size[1] * scale + 0.5), 1)


def _output_size(size: Size, target: Size, keep_ratio: bool) -> Size:
    """With `keep_ratio`, `target` limits the short and the long side, in either orientation."""
    if not keep_ratio:
        return target
    return scaled_size(size, min(min(target) / min(size), max(target) / max(size)))


def resize_to_fit(sample: LazySample, box: Size) -> LazySample:
    """The largest size with the sample's aspect ratio that fits in `box`, rounded down."""
    scale = min(box[0] / sample.size[0], box[1] / sample.size[1])
    height, width = (max(int(side * scale), 1) for side in sample.size)
    return sample.resize((height, width), cv2.INTER_LINEAR)


def _list_targets(target_size: Any, random_size: bool) -> list[Size]:
    is_list = isinstance(target_size, Sequence)
    if random_size and is_list and target_size:
        return [as_size(target) for target in target_size]
    if not random_size and (not is_list or [type(side) for side in target_size] == [int, int]):
        return [as_size(target_size)]
    expected = "a list of sizes" if random_size else "one size"
    raise ConfigError(
        f"target_size must be {expected} while random_size is {str(random_size).lower()}.",
        key="target_size",
    )


def _choose_interp(context: Context, fixed: int, random: bool, fuse: bool) -> int:
    """Lanczos takes ten times as long as cubic, for nearly the same pixels."""
    if not random:
        return fixed
    interp = context.choose(range(cv2.INTER_LANCZOS4 + 1))
    return cv2.INTER_CUBIC if fuse and interp == cv2.INTER_LANCZOS4 else interp


@register
@dataclass(frozen=True)
class Resize(LazyTransform):
    """Resize to `target_size` (height, width), or else to the config's `eval_size`."""

    __shared__ = ("eval_size",)

    target_size: TargetSize | None = None
    keep_ratio: bool = False
    interp: Interp = 1
    eval_size: TargetSize | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        target = self.target_size or self.eval_size
        if target is None:
            raise ConfigError("give it a target_size, or set eval_size at the top of the config.")
        object.__setattr__(self, "target_size", as_size(target))

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        size = _output_size(sample.size, as_size(self.target_size), self.keep_ratio)
        return sample.resize(size, self.interp)


@register
@dataclass(frozen=True)
class RandomResize(LazyTransform):
    """Resize to one of the sizes or, with `random_range`, to a short side between the two."""

    target_size: Side | Sequence[TargetSize]
    keep_ratio: bool = True
    interp: Interp = 1
    random_range: bool = False
    random_size: bool = True
    random_interp: bool = False

    def __post_init__(self) -> None:
        targets = _list_targets(self.target_size, self.random_size or self.random_range)
        if self.random_range and (len(targets) != 2 or targets[0][0] > targets[1][0]):
            raise ConfigError(
                "with random_range, target_size is [[min short side, long side], "
                "[max short side, long side]].",
                key="target_size",
            )

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        targets = _list_targets(self.target_size, self.random_size or self.random_range)
        if self.random_range:
            low, high = targets
            short = int(context.rng.integers(low[0], high[0], endpoint=True))
            target = (short, max(low[1], high[1] + 1))
        else:
            target = context.choose(targets)
        interp = _choose_interp(context, self.interp, self.random_interp, sample.fuse)
        return sample.resize(_output_size(sample.size, target, self.keep_ratio), interp)


@register
@dataclass(frozen=True)
class RandomShortSideResize(LazyTransform):
    """Resize the short side to one of these lengths, keeping the long side within `max_size`."""

    short_side_sizes: Sequence[Side]
    max_size: Count | None = None
    interp: Interp = 1
    random_interp: bool = False

    def __post_init__(self) -> None:
        if not self.short_side_sizes:
            raise ConfigError("short_side_sizes is empty. List a size.", key="short_side_sizes")

    def apply_lazy(self, sample: LazySample, context: Context) -> LazySample:
        old_short, old_long = sorted(sample.size)
        short = context.choose(self.short_side_sizes)
        long = round(short * old_long / old_short)
        if self.max_size is not None and old_long / old_short * short > self.max_size:
            short, long = max(self.max_size * old_short // old_long, 1), self.max_size
        size = (long, short) if sample.size[1] < sample.size[0] else (short, long)
        interp = _choose_interp(context, self.interp, self.random_interp, sample.fuse)
        return sample.resize(size, interp)


@register
@dataclass(frozen=True)
class BatchRandomResize(LazyBatchTransform):
    """Resize the whole batch with one random size and one interpolation."""

    target_size: Side | Sequence[TargetSize]
    keep_ratio: bool
    interp: Interp = 0
    random_size: bool = True
    random_interp: bool = False

    def __post_init__(self) -> None:
        _list_targets(self.target_size, self.random_size)

    def choose_size(self, context: Context) -> NewSize:
        """What each image's size becomes. It is the first use of the batch's generator."""
        target = context.choose(_list_targets(self.target_size, self.random_size))
        return partial(_output_size, target=target, keep_ratio=self.keep_ratio)

    def apply_lazy(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        new_size, fuse = self.choose_size(context), all(sample.fuse for sample in samples)
        interp = _choose_interp(context, self.interp, self.random_interp, fuse)
        return [sample.resize(new_size(sample.size), interp) for sample in samples]
