"""What a transform is, and how ours and a user's run side by side."""

from __future__ import annotations

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ppdet_lite.config import thaw
from ppdet_lite.errors import ConfigError, UserError
from ppdet_lite.structures import Sample
from ppdet_lite.transforms.draft import Draft

T = TypeVar("T")


class TransformError(RuntimeError):
    """A transform raised the exception that is this one's cause. Both tracebacks are shown."""


@dataclass(frozen=True)
class Context:
    """All that a transform may depend on besides its sample. `rng` is its only randomness."""

    epoch: int = 0
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    draw: Callable[[], Sample] | None = None  # another sample of the data set, at random

    def happens(self, probability: float) -> bool:
        return self.rng.random() < probability

    def choose(self, options: Sequence[T]) -> T:
        return options[int(self.rng.integers(len(options)))]


Transform = Callable[[Sample, Context], Sample]

BatchTransform = Callable[[list[Sample], Context], list[Sample]]
"""Told from a `Transform` by its first argument's name, `samples`."""


class Edit(ABC):
    """A transform that works on drafts, so that a pipeline can fuse it with its neighbours."""

    @abstractmethod
    def edit(self, draft: Draft, context: Context) -> Draft: ...

    def __call__(self, sample: Sample, context: Context) -> Sample:
        return self.edit(Draft.of(sample), context).sample()


class BatchEdit(ABC):
    """An `Edit` of a whole batch."""

    @abstractmethod
    def edit(self, drafts: list[Draft], context: Context) -> list[Draft]: ...

    def __call__(self, samples: list[Sample], context: Context) -> list[Sample]:
        return [draft.sample() for draft in self.edit(list(map(Draft.of, samples)), context)]


def run(transform: Transform, draft: Draft, context: Context) -> Draft:
    if not isinstance(transform, Edit):
        sample = draft.sample()
        with _naming(transform, [draft]):
            return draft.continued_as(_returned(transform, transform(sample, context)))
    draft = transform.edit(draft, context)
    return draft if draft.fuse else replace(draft, picture=draft.picture.flattened())


def run_on_batch(transform: Any, drafts: list[Draft], context: Context) -> list[Draft]:
    if isinstance(transform, BatchEdit):
        return transform.edit(drafts, context)
    if not takes_batch(transform):
        return [run(transform, draft, context) for draft in drafts]
    samples = [draft.sample() for draft in drafts]
    with _naming(transform, drafts):
        samples = transform(samples, context)
        if not isinstance(samples, Sequence) or len(samples) != len(drafts):
            raise ConfigError(f"{name_of(transform)} must return as many samples as it is given.")
        pairs = zip(drafts, samples, strict=True)
        return [draft.continued_as(_returned(transform, sample)) for draft, sample in pairs]


@contextmanager
def _naming(transform: object, drafts: list[Draft]) -> Iterator[None]:
    """Make an exception from a user's transform name that transform and its images."""
    try:
        yield
    except Exception as error:
        paths = ", ".join(str(draft.origin.path) for draft in drafts)
        place = f"in the transform {name_of(transform)}, on {paths}"
        if not isinstance(error, UserError):
            raise TransformError(f"{error!r} {place}") from error
        error.args = (f"{error} ({place})",)
        raise


def takes_batch(transform: Any) -> bool:
    if isinstance(transform, Edit):
        return False
    return next(iter(inspect.signature(transform).parameters), None) == "samples"


def check_sample_transforms(transforms: Sequence[Any], key: str) -> None:
    if not isinstance(transforms, Sequence):
        raise ConfigError(f"{key} must be a list of transforms.", key=key)
    for transform in transforms:
        if not callable(transform):
            raise ConfigError(f"{name_of(transform)} is not a transform. Remove it.", key=key)
        if takes_batch(transform):
            raise ConfigError(
                f"{name_of(transform)} works on a whole batch. Move it to batch_transforms.",
                key=key,
            )


def name_of(transform: object) -> str:
    return getattr(transform, "__name__", type(transform).__name__)


def describe(transform: Any) -> dict[str, Any]:
    """A dataclass transform as an entry of `Preprocess` in infer_cfg.yml."""
    if not dataclasses.is_dataclass(transform):
        raise ConfigError(f"{name_of(transform)} cannot describe itself. Make it a dataclass.")
    keys = [key.name for key in dataclasses.fields(transform) if key.init and key.repr]
    return {"type": name_of(transform)} | {key: thaw(getattr(transform, key)) for key in keys}


def check_range(owner: object, *keys: str) -> None:
    for key in keys:
        limits = getattr(owner, key)
        if limits is not None and limits[0] > limits[1]:
            raise ConfigError(f"{key} starts with its lower limit. Swap the two.", key=key)


def _returned(transform: object, result: object) -> Sample:
    if not isinstance(result, Sample):
        raise ConfigError(
            f"{name_of(transform)} must return a Sample, not {type(result).__name__}."
        )
    objects, count = result.objects, len(result.objects)
    columns = (objects.labels, objects.crowd, objects.weights)
    if np.shape(objects.boxes) != (count, 4) or any(len(one) != count for one in columns):
        raise ConfigError(
            f"{name_of(transform)} must return boxes as [N, 4], and N rows in each column of the "
            "objects. Remove objects with Objects.select, or make new ones with Objects.of."
        )
    return result
