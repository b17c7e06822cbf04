"""A sheet of a data set's pictures with their labels, to see that they were read right."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from ppdet_lite.datasets import Dataset
from ppdet_lite.errors import DataError
from ppdet_lite.structures import Classes, Detections, Sample
from ppdet_lite.tasks.drawing import draw
from ppdet_lite.tasks.fonts import font_for
from ppdet_lite.transforms import find_pixel_scale, read_sample

_COLUMNS, _ROWS = 4, 4
_CELL, _CAPTION, _GAP = 440, 22, 8
_PAPER = (32, 32, 36)


def sample_sheet(splits: Mapping[str, Dataset]) -> NDArray[np.uint8]:
    """The splits take turns. Images that cannot be read are passed over."""
    turns = itertools.zip_longest(*itertools.starmap(_cells, splits.items()))
    cells = list(
        itertools.islice(filter(None, itertools.chain.from_iterable(turns)), _COLUMNS * _ROWS)
    )
    across, down = _CELL + _GAP, max((cell.height for cell in cells), default=0) + _GAP
    rows = -(-len(cells) // _COLUMNS)
    sheet = Image.new(
        "RGB", (min(len(cells), _COLUMNS) * across + _GAP, rows * down + _GAP), _PAPER
    )
    for index, cell in enumerate(cells):
        sheet.paste(cell, (_GAP + index % _COLUMNS * across, _GAP + index // _COLUMNS * down))
    return np.array(sheet)


def _cells(split: str, dataset: Dataset) -> Iterator[Image.Image]:
    order = np.random.default_rng(0).permutation(len(dataset)).tolist()
    pixel_scale = find_pixel_scale([dataset[index] for index in order[: _COLUMNS * _ROWS]])
    for index in order:
        with suppress(DataError):
            yield _cell(split, read_sample(dataset[index], pixel_scale), dataset.classes)


def _cell(split: str, sample: Sample, classes: Classes) -> Image.Image:
    assert sample.image is not None
    size = sample.image.shape[:2]
    height, width = (max(round(side * _CELL / max(size)), 1) for side in size)
    pixels = Image.fromarray(sample.image).resize((width, height))
    boxes = sample.objects.boxes * (_CELL / max(size))
    labelled = Detections(sample.image_id, boxes, np.ones(len(boxes)), sample.objects.labels)
    cell = Image.new("RGB", (_CELL, height + _CAPTION), _PAPER)
    picture = draw(np.array(pixels), labelled, classes, scores=False)
    cell.paste(Image.fromarray(picture), (0, _CAPTION))
    caption = f"{split}: {sample.path.name}"
    font = font_for(caption, 13) or ImageFont.load_default(13)
    ImageDraw.Draw(cell).text((0, 3), caption, "white", font)
    return cell
