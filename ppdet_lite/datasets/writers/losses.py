"""What an object loses in a format that cannot hold all of it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppdet_lite.columns.masks import compressed
from ppdet_lite.datasets.findings import Findings, some_of
from ppdet_lite.datasets.labelled_image import Annotation
from ppdet_lite.datasets.polygons import bounds
from ppdet_lite.datasets.writers.writer import Feature, LabelWriter

_SENTENCES = {
    "polygons": "{} cannot hold polygons, so these objects keep only their boxes",
    "parts": "{} cannot hold objects of several polygons, so these keep only their boxes",
    "masks": "{} cannot hold masks, so these objects keep only their boxes",
    "own_box": "{} cannot hold a box that differs from its outline, so these keep only their boxes",
    "no_rectangle": "{} holds only rectangles, so these boxes become the smallest ones round them",
    "crowd": "{} cannot mark crowds, so these are left out",
    "ignored": "{} cannot mark objects as ignored, so these are left out",
    "difficult": "{} cannot mark objects as difficult, so these become ordinary ones",
    "clipped": "{} cannot hold labels that pass the image's edge, so these are clipped",
    "renamed": "{} cannot hold these images' names, or tell them apart, so they are renamed",
    "added": "Objects that were added have only a box",
    "regions": "Ignore regions are not written, so they become background in these images",
    "unread": "Attributes are not converted",
}
_OF_FIELD = "{} cannot hold {}, so these objects lose them"
_OUTLINE_PIXELS = 0.5  # by which a box may change when it becomes the box round its outline


def loss_sentences(losses: Findings, format_title: str) -> list[str]:
    """A sentence for each kind of loss. Any other kind than those above is a column's key."""
    return [
        f"{_SENTENCES.get(kind, _OF_FIELD).format(format_title, kind)} ({len(places)}): "
        f"{some_of(places)}."
        for kind, places in losses.places.items()
    ]


def as_held(one: Annotation, writer: LabelWriter) -> tuple[Annotation | None, list[str]]:
    """What is left of the object, and the kinds of its losses. Its box comes first."""
    has: dict[Feature, object] = {
        "crowd": one.crowd,
        "ignored": one.ignored,
        "masks": one.mask,
        "polygons": one.polygons and not (one.is_rotated and "rotated" in writer.holds),
        "parts": len(one.polygons) > 1,
        "own_box": _has_own_box(one),
    }
    lost = [str(name) for name in has if has[name] and name not in writer.holds][:1]
    if lost and lost[0] in ("crowd", "ignored"):  # as ordinary objects they would be trained on
        return None, lost
    if lost:
        one = one._replace(polygons=(), mask=None, is_rotated=False)
    if one.is_rotated and writer.needs_rectangles and not one.is_rectangle:
        lost.append("no_rectangle")
    if one.difficult and "difficult" not in writer.holds:
        one, lost = one._replace(difficult=False), [*lost, "difficult"]
    held = {key: value for key, value in one.fields.items() if writer.holds_field(key)}
    dropped = [key for key in one.fields if key not in held]
    return one._replace(fields=held), [*lost, *(key for key in dropped if np.any(one.fields[key]))]


def _has_own_box(one: Annotation) -> bool:
    tight: Sequence[float]
    if one.mask:
        tight = Annotation.of_mask(one.name, compressed(one.mask)).box
    elif one.polygons:
        tight = bounds(np.concatenate(one.polygons).reshape(-1, 2))
    else:
        return False
    return bool(abs(np.subtract(tight, one.box)).max() > _OUTLINE_PIXELS)
