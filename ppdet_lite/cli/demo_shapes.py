"""The demo's data set: circles, squares and triangles of any colour, labelled as COCO JSON."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from ppdet_lite.outputs import OutputFiles

SHAPES = ("circle", "square", "triangle")
_SIDE = 384
_CELL = _SIDE // 2


def split_files(folder: Path, split: str, count: int) -> list[Path]:
    """A split's label file, then its images."""
    images = (folder / split / f"{number:03}.jpg" for number in range(1, count + 1))
    return [folder / f"{split}.json", *images]


def draw_split(folder: Path, split: str, count: int) -> None:
    """Write the `split_files`. The name of a split is its seed."""
    rng = np.random.default_rng(list(split.encode()))
    files, (label_file, *paths) = OutputFiles(), split_files(folder, split, count)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, path in enumerate(paths, start=1):
        picture, objects = _scene(rng)
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=90)
        files.write(path, jpeg.getvalue())
        images.append({"id": number, "file_name": path.name})
        for one in objects:
            annotations.append(one | {"id": len(annotations) + 1, "image_id": number})
    labels = {
        "images": [image | {"width": _SIDE, "height": _SIDE} for image in images],
        "annotations": annotations,
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(SHAPES, start=1)],
    }
    files.write(label_file, json.dumps(labels).encode())


def _scene(rng: np.random.Generator) -> tuple[Image.Image, list[dict[str, Any]]]:
    """Each shape lies within a quarter of its own, so that none hides another."""
    blotches = Image.fromarray(rng.integers(20, 90, (4, 4, 3), dtype=np.uint8))
    picture = blotches.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    pen, objects = ImageDraw.Draw(picture), []
    for quarter in rng.choice(4, rng.integers(1, 5), replace=False).tolist():
        size, shape = int(rng.integers(64, 160)), int(rng.integers(len(SHAPES)))
        x, y = (_CELL * np.array(divmod(quarter, 2)) + rng.integers(0, _CELL - size, 2)).tolist()
        colour = ImageColor.getrgb(f"hsv({rng.integers(360)}, {rng.integers(20, 70)}%, 90%)")
        right, bottom = x + size - 1, y + size - 1
        if SHAPES[shape] == "circle":
            pen.ellipse((x, y, right, bottom), colour)
        elif SHAPES[shape] == "square":
            pen.rectangle((x, y, right, bottom), colour)
        else:
            pen.polygon([(x, bottom), (right, bottom), (x + size / 2, y)], colour)
        objects.append({"category_id": shape + 1, "bbox": [x, y, size, size], "area": size**2})
    return picture, objects
