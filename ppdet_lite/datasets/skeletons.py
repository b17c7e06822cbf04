"""What label files say of their keypoints. It is checked only once a job needs the skeleton."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ppdet_lite.columns import Skeleton
from ppdet_lite.columns.skeleton import Pairs, numbers_as_names
from ppdet_lite.datasets.findings import some_of
from ppdet_lite.errors import ConfigError, DataError


class StatedSkeleton(NamedTuple):
    """The values of a COCO category, of a data.yaml, or of the points in a file."""

    source: str
    size: Any
    names: tuple[str, ...] = ()
    flip_idx: Any = None  # each point's partner, as in Ultralytics
    sigmas: Any = None
    edges: Any = None  # counted from 1, as in COCO

    @classmethod
    def of_category(cls, source: str, record: Mapping[str, Any], size: int) -> StatedSkeleton:
        """`size` is the number of points that its objects have."""
        more = (record.get(key) for key in ("flip_idx", "sigmas", "skeleton"))
        return cls(source, size, point_names(record.get("keypoints")), *more)

    @classmethod
    def of_yaml(cls, source: str, content: Mapping[str, Any], name: Any) -> StatedSkeleton:
        """For the class with this key in `kpt_names`. A single list of names serves all."""
        shape, by_class = content["kpt_shape"], content.get("kpt_names")
        if isinstance(by_class, dict):
            by_class = by_class.get(name, next(iter(by_class.values()), None))
        size = shape[0] if isinstance(shape, list) and shape else None
        more = (content.get(key) for key in ("flip_idx", "kpt_oks_sigmas"))
        return cls(source, size, point_names(by_class), *more)

    def parse(self) -> Skeleton:
        try:
            count = int(self.size)
            pairs = _flip_pairs(self.flip_idx, count) if self.flip_idx else None
            plain = Skeleton(self.names, pairs) if self.names else Skeleton.numbered(count, pairs)
            if len(plain) != count:
                raise ConfigError(f"{count} keypoints have {len(plain)} names. Name each one.")
            sigmas = tuple(map(float, self.sigmas)) if self.sigmas else plain.sigmas
            return replace(plain, sigmas=sigmas, edges=_edges(self.edges, count) or plain.edges)
        except ConfigError as error:
            raise DataError(f"{self.source}: {error}") from None
        except (TypeError, ValueError, OverflowError):
            raise DataError(
                f"{self.source}: the keypoints' shape, flip_idx, sigmas and skeleton must be lists "
                "of numbers. Correct them."
            ) from None


def point_names(listed: Any) -> tuple[str, ...]:
    """Names that repeat cannot tell the points apart, and count as none."""
    names = tuple(str(name).strip() for name in listed) if isinstance(listed, list) else ()
    return names if len(set(names)) == len(names) else ()


def joined_skeleton(stated: Iterable[StatedSkeleton]) -> Skeleton | None:
    """The skeleton of these label files, or None if they have no keypoints."""
    files = list(stated)
    parts = [one.parse() for one in files]
    try:
        skeleton = Skeleton.union(parts)
    except ConfigError as error:
        raise DataError(f"In {files[0].source} and the other labels, {error}") from None
    if skeleton and set(skeleton.names) == set(numbers_as_names(len(skeleton))):
        skeleton = skeleton if skeleton.is_numbered else Skeleton.numbered(len(skeleton))
    return skeleton and skeleton.completed()


def skeleton_of(dataset: object) -> Skeleton | None:
    """A user's own kind of data set has none, unless it has `skeletons`."""
    parts = getattr(dataset, "parts", {}).values() or [dataset]
    return joined_skeleton(one for part in parts for one in getattr(part, "skeletons", ()))


def describe_skeleton(skeleton: Skeleton) -> Iterator[str]:
    names = skeleton.names
    yield f"The skeleton has {len(names)} keypoints: {some_of(names, 10)}."
    if skeleton.flip_pairs is None:
        yield (
            "The labels do not say which keypoints are left and right, so no image is flipped. To "
            "flip them, train with the pairs, as in -o 'skeleton.flip_pairs=[[1,2],[3,4]]'."
        )
    elif pairs := [f"{names[first]} and {names[second]}" for first, second in skeleton.flip_pairs]:
        yield f"A flip swaps {some_of(pairs)}."


def category_fields(skeleton: Skeleton) -> dict[str, Any]:
    """The keys of a COCO category that state this skeleton."""
    edges = [[start + 1, end + 1] for start, end in skeleton.edges]
    fields = {"keypoints": list(skeleton.names), "skeleton": edges}
    return fields | _flips_and_sigmas(skeleton, "sigmas")


def yaml_fields(skeleton: Skeleton, classes: int) -> dict[str, Any]:
    """The keys of a data.yaml that state this skeleton."""
    names = {label: list(skeleton.names) for label in range(classes)}
    fields = {"kpt_shape": [len(skeleton), 3], "kpt_names": names}
    return fields | _flips_and_sigmas(skeleton, "kpt_oks_sigmas")


def _flips_and_sigmas(skeleton: Skeleton, sigmas_key: str) -> dict[str, Any]:
    flips = {"flip_idx": skeleton.flip_order} if skeleton.flip_pairs else {}
    return flips | ({sigmas_key: list(skeleton.sigmas)} if skeleton.sigmas else {})


def _flip_pairs(flip_idx: Any, count: int) -> Pairs | None:
    """None if nothing swaps: Roboflow writes 0, 1, 2... for a skeleton whose sides nobody set."""
    order = list(map(int, flip_idx))
    is_shuffle = len(order) == count and sorted(order) == list(range(count))
    if not is_shuffle or any(order[partner] != point for point, partner in enumerate(order)):
        raise ConfigError(
            f"flip_idx must give each of the {count} keypoints its partner, or itself, counted "
            "from 0. Correct it."
        )
    return tuple(pair for pair in enumerate(order) if pair[0] < pair[1]) or None


def _edges(stated: Any, count: int) -> Pairs:
    """Some tools count from 0. Edges are only drawn, so those that lead nowhere are dropped."""
    pairs = [(int(start), int(end)) for start, end in stated or ()]
    first = int(all(min(pair) > 0 for pair in pairs))
    shifted = ((start - first, end - first) for start, end in pairs)
    return tuple(pair for pair in shifted if min(pair) >= 0 and max(pair) < count)
