"""A grid of a data set's images with their ground truth, to check that the labels were read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from ppdet_lite.datasets import Dataset
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Classes, Detections, Objects, Sample
from ppdet_lite.structures.geometry import scaling
from ppdet_lite.tasks.drawing import draw
from ppdet_lite.tasks.fonts import font_for
from ppdet_lite.transforms import choose_pixel_scale, read_sample
from ppdet_lite.transforms.objects import warp_objects

_COLUMNS, _ROWS = 4, 4
_CELL, _CAPTION, _GAP = 440, 22, 8
_BACKGROUND = (32, 32, 36)


def draw_dataset_preview(splits: Mapping[str, Dataset]) -> NDArray[np.uint8]:
    """Draw a grid of random images, from each split in turn. Unreadable images are skipped."""
    rounds = itertools.zip_longest(*(_cells(name, dataset) for name, dataset in splits.items()))
    interleaved = (cell for cells in rounds for cell in cells if cell is not None)
    cells = list(itertools.islice(interleaved, _COLUMNS * _ROWS))
    step_x, step_y = _CELL + _GAP, max((cell.height for cell in cells), default=0) + _GAP
    columns, rows = min(len(cells), _COLUMNS), math.ceil(len(cells) / _COLUMNS)
    grid = Image.new("RGB", (columns * step_x + _GAP, rows * step_y + _GAP), _BACKGROUND)
    for index, cell in enumerate(cells):
        grid.paste(cell, (_GAP + index % _COLUMNS * step_x, _GAP + index // _COLUMNS * step_y))
    return np.array(grid)


def _cells(split: str, dataset: Dataset) -> Iterator[Image.Image]:
    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    pixel_scale = choose_pixel_scale([dataset[index] for index in order[: _COLUMNS * _ROWS]])
    for index in order:
        with suppress(DataError):
            yield _draw_cell(split, read_sample(dataset[index], pixel_scale), dataset.classes)


def _draw_cell(split: str, sample: Sample, classes: Classes) -> Image.Image:
    assert sample.image is not None
    size = sample.image.shape[:2]
    height, width = (max(round(side * _CELL / max(size)), 1) for side in size)
    pixels = Image.fromarray(sample.image).resize((width, height))
    objects = warp_objects(sample.objects, scaling(*[_CELL / max(size)] * 2), (height, width))
    if sample.label is not None:
        objects = Objects.of([0, 0, width, height], [sample.label])
    ground_truth = Detections(
        0, objects.boxes, np.ones(len(objects)), objects.labels, objects.extra
    )
    cell = Image.new("RGB", (_CELL, height + _CAPTION), _BACKGROUND)
    picture = draw(np.array(pixels), ground_truth, classes, scores=False)
    cell.paste(Image.fromarray(picture), (0, _CAPTION))
    caption = f"{split}: {sample.path.name}"
    font = font_for(caption, 13) or ImageFont.load_default(13)
    ImageDraw.Draw(cell).text((0, 3), caption, "white", font)
    return cell
