"""The page on which a user accepts or rejects each suspected label error."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.config import PixelScale
from ppdet_lite.metrics.report.data import Json
from ppdet_lite.metrics.report.gallery import small_jpeg
from ppdet_lite.metrics.report.rendering import render
from ppdet_lite.metrics.tables import box_ious
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import read_sample

MAX_SHOWN = 3000
_MAX_SIDE = 256  # of a picture
_MIN_SIDE = 64  # of the part of the image that it shows
_CONTEXT = 2.2  # that part's side, over the box's
_MAX_NEIGHBOURS = 40


class _Picture(NamedTuple):
    """Part of an image. The boxes are SVG paths in its pixels."""

    jpeg: str
    width: int
    height: int
    box: str
    suggested_box: str
    neighbours: str


def render_suspects(
    suspects: Sequence[Json], samples: Sequence[Sample], pixel_scale: PixelScale | None, **page: Any
) -> str:
    """`samples` has each suspect's image. `page` are further values of the template."""
    shown, by_image = suspects[:MAX_SHOWN], defaultdict(list)
    for index, sample in enumerate(samples[:MAX_SHOWN]):
        by_image[sample.image_id].append(index)
    pictures: dict[int, _Picture] = {}
    for indices in by_image.values():
        loaded = read_sample(samples[indices[0]], pixel_scale)
        pictures |= {index: _picture(shown[index], loaded) for index in indices}
    return render(
        "suspects.html",
        suspects=shown,
        total=len(suspects),
        pictures=pictures,
        kinds=Counter(one["kind"] for one in shown),
        classes=sorted(Counter(name for one in shown for name in _classes(one)).items()),
        **page,
    )


def _classes(suspect: Json) -> Iterator[str]:
    return filter(None, {suspect["class"], suspect["suggested_class"]})


def _picture(suspect: Json, sample: Sample) -> _Picture:
    pixels, factors = np.asarray(sample.image), np.tile(sample.scale_factor[::-1], 2)
    boxes = np.array([suspect["box"], suspect["suggested_box"] or suspect["box"]]) * factors
    low, high, limits = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0), pixels.shape[1::-1]
    sides = np.minimum(max(_CONTEXT * (high - low).max(), _MIN_SIDE), limits).astype(int)
    x, y = corner = ((low + high - sides) / 2).clip(0, limits - sides).astype(int)
    others = np.delete(sample.objects.boxes, [] if suspect["row"] is None else suspect["row"], 0)
    overlaps = box_ious(others, np.concatenate([corner, corner + sides])[None])[:, 0]
    nearest = np.argsort(-overlaps)[: min(np.count_nonzero(overlaps), _MAX_NEIGHBOURS)]
    return _Picture(
        small_jpeg(pixels[y : y + sides[1], x : x + sides[0]], _MAX_SIDE),
        *sides.tolist(),
        *(_path(part - np.tile(corner, 2)) for part in (boxes[:1], boxes[1:], others[nearest])),
    )


def _path(boxes: NDArray[np.floating]) -> str:
    return "".join(f"M{x1:.1f} {y1:.1f}H{x2:.1f}V{y2:.1f}H{x1:.1f}z" for x1, y1, x2, y2 in boxes)
