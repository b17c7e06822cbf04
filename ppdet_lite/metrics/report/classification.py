"""Render a classifier's evaluation report as HTML."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppdet_lite.metrics.report.data import Json
from ppdet_lite.metrics.report.gallery import encode_thumbnail
from ppdet_lite.metrics.report.page import confusion_values, title_of
from ppdet_lite.metrics.report.rendering import render
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import choose_pixel_scale

_THUMBNAIL_SIDE = 320


def render_classification(data: Json, worst: Sequence[Sample]) -> str:
    names, scale = [one["name"] for one in data["classes"]], choose_pixel_scale(worst)
    jpegs = (encode_thumbnail(sample, scale, _THUMBNAIL_SIDE)[0] for sample in worst)
    confusion = data["confusion"]
    return render(
        "classification.html",
        report=data,
        title=title_of(data),
        notes=data["notes"],
        gallery=list(zip(data["worst_images"], jpegs, strict=True)),
        **confusion_values(np.pad(confusion, (0, 1)), names) if confusion else {},
    )
