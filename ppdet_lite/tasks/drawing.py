"""Draw boxes, their columns and their captions on an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

from ppdet_lite.structures import Classes, Detections
from ppdet_lite.structures.columns import Colour, box_corners
from ppdet_lite.tasks.fonts import font_for

_GOLDEN_ANGLE = 137.508
_STRIP = 256  # rows


def draw(
    image: NDArray[np.uint8], detections: Detections, classes: Classes, *, scores: bool = True
) -> NDArray[np.uint8]:
    """A copy of an RGB image with every detection drawn: pass `detections.above(0.5)` for fewer.

    A label that `classes` lacks is shown as its number. Use `scores=False` for ground truth.
    """
    shown, line = in_drawing_order(detections), line_width(image)
    height, width = image.shape[:2]
    pixels = _with_columns(image, shown, line)
    picture = Image.fromarray(pixels)  # a copy, since Pillow keeps four bytes for each pixel
    canvas = ImageDraw.Draw(picture)
    boxes = np.clip(shown.boxes, 0, [width - 1, height - 1] * 2).round().astype(int)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
    if (corners := box_corners(shown)) is None:
        for box, label in zip(boxes.tolist(), shown.labels, strict=True):
            canvas.rounded_rectangle(box, line, outline=colour_of(label), width=line)
    else:  # the column has drawn the boxes, and each caption goes to the upper left corner
        upper_left = corners[np.arange(len(shown)), (corners @ (1, 2)).argmin(axis=1)]
        boxes[:, :2] = np.nan_to_num(upper_left).clip(0, (width - 1, height - 1)).round()
    size = max(10, round((height + width) / 85))
    ids = shown.extra.get("track_id")
    prefixes = [f"#{id_} " for id_ in ids.values] if ids else [""] * len(shown)
    rows = zip(boxes.tolist(), shown.labels, shown.scores, prefixes, strict=True)
    for box, label, score, prefix in rows:
        name = _drawable_name(label, classes, size)
        text = prefix + (f"{name} {score:.2f}" if scores else name)
        _draw_caption(canvas, text, font_for(name, size), size, box, colour_of(label))
    pixels = np.empty_like(image, order="C") if pixels is image else pixels
    for top in range(0, height, _STRIP):  # all at once, Pillow would make two more copies
        strip = picture.crop((0, top, width, min(top + _STRIP, height)))
        pixels[top : top + _STRIP] = np.asarray(strip)
    return pixels


def draw_ranking(
    image: NDArray[np.uint8], found: Detections, classes: Classes
) -> NDArray[np.uint8]:
    """A copy of an RGB image with a caption for each of a classifier's rows, from the top left."""
    picture, size = Image.fromarray(image), max(10, sum(image.shape[:2]) // 60)
    canvas, step = ImageDraw.Draw(picture), size + size // 4 + 2
    for row, (label, score) in enumerate(zip(found.labels, found.scores, strict=True), start=1):
        name, corner = _drawable_name(label, classes, size), (2, row * step)
        font = font_for(name, size)
        _draw_caption(canvas, f"{name} {score:.2f}", font, size, corner, colour_of(label))
    return np.array(picture)


def _drawable_name(label: int, classes: Classes, size: int) -> str:
    name = " ".join(classes[label].name.split()) if label < len(classes) else str(label)
    return str(label) if font_for(name, size) is None else name


def _with_columns(image: NDArray[np.uint8], shown: Detections, line: int) -> NDArray[np.uint8]:
    """A copy with the columns drawn on it, or the image itself if there are none."""
    pixels = image.copy() if shown.extra else image
    for column in shown.extra.values():
        column.draw(pixels, [colour_of(label) for label in shown.labels], line)
    return pixels


def in_drawing_order(detections: Detections) -> Detections:
    """The detections with finite boxes, lowest score first, so that the best is drawn on top."""
    finite = detections.select(np.isfinite(detections.boxes).all(axis=1))
    return finite.select(np.argsort(finite.scores, kind="stable"))


def line_width(image: NDArray[np.uint8]) -> int:
    return max(1, round(sum(image.shape[:2]) / 560))


def colour_of(label: int) -> Colour:
    """A label's RGB colour. Consecutive labels get very different hues."""
    hue = (215 + label * _GOLDEN_ANGLE) % 360
    return ImageColor.getrgb(f"hsv({hue:.0f}, {(85, 70)[label // 8 % 2]}%, 95%)")


def _draw_caption(
    canvas: ImageDraw.ImageDraw, text: str, font: Any, size: int, box: Sequence[int], colour: Colour
) -> None:
    """Draw a caption above the box's corner, or inside the image if it would not fit there."""
    margin, image_width = size // 4, canvas.im.size[0]
    width, height = round(canvas.textlength(text, font)) + 2 * margin, size + margin
    left = max(0, min(box[0], image_width - 1 - width))
    top = box[1] - height if box[1] >= height else box[1]
    canvas.rounded_rectangle((left, top, left + width, top + height), margin // 2, fill=colour)
    is_bright = np.dot(colour, (0.299, 0.587, 0.114)) > 150
    text_colour = "black" if is_bright else "white"
    canvas.text((left + margin, top + height / 2), text, text_colour, font, anchor="lm")
