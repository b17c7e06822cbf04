"""The keypoints that objects have: their names, which are left and right, and how they join."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ppdet_lite.errors import ConfigError

MAX_KEYPOINTS = 1000
DEFAULT_SIGMA = 0.07  # about the mean of COCO's

Pairs = tuple[tuple[int, int], ...]

_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l", "左": "右", "右": "左"}
_WORD = re.compile(r"(?i:left|right)|[左右]|[A-Z]?[a-z]+|\w")


@dataclass(frozen=True)
class Skeleton:
    """Pairs are positions in `names`, from 0. Empty `flip_pairs` mean that nothing swaps."""

    names: tuple[str, ...]
    flip_pairs: Pairs | None = None  # None if they are unknown, and then no image is flipped
    sigmas: tuple[float, ...] | None = None  # for OKS: each point's tolerance, in object sizes
    edges: Pairs = ()  # the lines to draw

    def __post_init__(self) -> None:
        count = len(self.names)
        if not 0 < len(set(self.names)) == count <= MAX_KEYPOINTS:
            message = f"the keypoints need 1 to {MAX_KEYPOINTS} different names. Correct them."
            raise ConfigError(message, key="names")
        if self.sigmas is not None and (
            len(self.sigmas) != count or not all(0 < one < 100 for one in self.sigmas)
        ):
            raise ConfigError(f"the sigmas must be {count} positive numbers.", key="sigmas")
        for key in ("flip_pairs", "edges"):
            points = [point for pair in getattr(self, key) or () for point in pair]
            if not all(0 <= point < count for point in points):
                message = f"the {key} must be pairs of the {count} keypoints. Correct them."
                raise ConfigError(message, key=key)
            if key == "flip_pairs" and len(set(points)) < len(points):
                raise ConfigError("a keypoint is in two flip pairs. Remove one.", key=key)

    @classmethod
    def numbered(cls, count: int, flip_pairs: Pairs | None = None) -> Skeleton:
        """For labels without names. 17 points that pair up as COCO's do are COCO's."""
        if count == len(COCO_SKELETON) and flip_pairs == COCO_SKELETON.flip_pairs:
            return COCO_SKELETON
        return cls(numbers_as_names(min(count, MAX_KEYPOINTS + 1)), flip_pairs)

    @classmethod
    def union(cls, skeletons: Iterable[Skeleton | None]) -> Skeleton | None:
        """The points of all, joined by name. What the first one says of a point holds."""
        parts = list(dict.fromkeys(filter(None, skeletons)))
        if len(parts) < 2:
            return next(iter(parts), None)
        if named := [one for one in parts if not one.is_numbered]:
            parts = [one for one in parts if not (one.is_numbered and len(one) == len(named[0]))]
        names = tuple(dict.fromkeys(name for one in parts for name in one.names))
        paired = [one for one in parts if one.flip_pairs is not None]
        is_paired = {name for one in paired for name in one.names} == set(names)
        stated = (zip(one.names, one.sigmas, strict=True) for one in parts[::-1] if one.sigmas)
        sigmas = dict(itertools.chain.from_iterable(stated))

        def joined(key: str) -> Pairs:
            pairs = (
                sorted(names.index(one.names[point]) for point in pair)
                for one in parts
                for pair in getattr(one, key) or ()
            )
            return tuple(dict.fromkeys((first, second) for first, second in pairs))

        return cls(
            names,
            joined("flip_pairs") if is_paired else None,
            tuple(sigmas.get(name, DEFAULT_SIGMA) for name in names) if sigmas else None,
            joined("edges"),
        )

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_numbered(self) -> bool:
        return self.names == numbers_as_names(len(self))

    @property
    def oks_sigmas(self) -> tuple[float, ...]:
        return self.sigmas or (DEFAULT_SIGMA,) * len(self)

    @property
    def flip_order(self) -> list[int]:
        """For each point, the one that takes its place in a mirror image."""
        order = list(range(len(self)))
        for first, second in self.flip_pairs or ():
            order[first], order[second] = second, first
        return order

    def completed(self) -> Skeleton:
        """With what the names tell: left and right, and COCO's sigmas and edges for its points."""
        pairs = _pairs_by_name(self.names) if self.flip_pairs is None else self.flip_pairs
        if set(self.names) != set(COCO_SKELETON.names):
            return replace(self, flip_pairs=pairs)
        coco = Skeleton.union([Skeleton(self.names), COCO_SKELETON])
        assert coco
        return Skeleton(self.names, pairs, self.sigmas or coco.sigmas, self.edges or coco.edges)


def numbers_as_names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _pairs_by_name(names: Sequence[str]) -> Pairs | None:
    """None unless the names leave no doubt. `paw1` and `paw2`, or `left_ear` alone, leave some."""
    positions = {_words(name): position for position, name in enumerate(names)}
    pairs, unpaired = [], []
    for words, position in positions.items():
        if (mirrored := tuple(_OTHER_SIDE.get(word, word) for word in words)) == words:
            first = "".join(words[:1])  # as in "lwrist"
            mirrored = (_OTHER_SIDE.get(first[:1], first[:1]) + first[1:], *words[1:])
        elif mirrored not in positions:
            return None
        if (partner := positions.get(mirrored, position)) == position:
            unpaired.append(tuple(word for word in words if not word.isdigit()))
        elif position < partner:
            pairs.append((position, partner))
    is_clear = len(positions) == len(names) and len(set(unpaired)) == len(unpaired)
    return tuple(pairs) if pairs and is_clear else None


def _words(name: str) -> tuple[str, ...]:
    spaced = name.lower() if name.isupper() else name
    return tuple(word.lower() for word in _WORD.findall(spaced.replace("_", " ")))


_SIGMA_OF_PART = {
    **{"eye": 0.025, "ear": 0.035, "shoulder": 0.079, "elbow": 0.072},
    **{"wrist": 0.062, "hip": 0.107, "knee": 0.087, "ankle": 0.089},
}
COCO_SKELETON = Skeleton(
    ("nose", *(f"{side}_{part}" for part in _SIGMA_OF_PART for side in ("left", "right"))),
    tuple((left, left + 1) for left in range(1, 17, 2)),
    (0.026, *(sigma for sigma in _SIGMA_OF_PART.values() for _ in range(2))),
    (
        *((0, 1), (0, 2), (1, 2), (5, 6), (11, 12), (5, 11), (6, 12)),
        *((point, point + 2) for point in (1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 13, 14)),
    ),
)
