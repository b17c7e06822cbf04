"""Images for the dashboards: an augmented batch, and predictions beside the ground truth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import paddle
from numpy.typing import NDArray

from ppdet_lite.batches import Batch
from ppdet_lite.datasets import Dataset
from ppdet_lite.engine.callbacks.base import Callback, Every
from ppdet_lite.engine.events import Picture
from ppdet_lite.engine.network import use_ema_weights
from ppdet_lite.engine.state import State
from ppdet_lite.runtime import Predictor
from ppdet_lite.structures import Detections
from ppdet_lite.structures.columns import Columns
from ppdet_lite.structures.geometry import scaling
from ppdet_lite.tasks.drawing import draw

Image = NDArray[np.uint8]
_TILE_SIZE = 400
_AUGMENTED_SHOWN, _PREDICTED_SHOWN = 8, 4
_MIN_SCORE = 0.3


class Pictures(Callback):
    """Emits them after the first step, every `steps` steps, and after the last."""

    def __init__(self, steps: int, predictor: Predictor | None, dataset: Dataset) -> None:
        self._due = Every(steps)
        self._predictor = predictor
        shown = np.unique(np.linspace(0, len(dataset) - 1, _PREDICTED_SHOWN, dtype=int))
        self._samples = {one.image_id: one for one in (dataset[n] for n in shown.tolist())}

    def on_step_end(self, state: State) -> None:
        if not (state.step == 1 or self._due.after_step(state) or state.steps_left == 0):
            return
        tiles = self._draw_batch(state.batches[0])
        self.run.emit(Picture("train/augmented", state.step, _grid(tiles, min(4, len(tiles)))))
        if self._predictor and (pairs := self._draw_predictions(self._predictor)):
            self.run.emit(Picture("eval/labels_and_predictions", state.step, _grid(pairs, 4)))

    def _draw_batch(self, batch: Batch) -> list[Image]:
        scale, shift = np.array(batch.normalization, np.float32)
        planes = np.nan_to_num(batch.images.image[:_AUGMENTED_SHOWN].numpy())
        images = ((planes.transpose(0, 2, 3, 1) - shift) / scale).clip(0, 255).astype(np.uint8)
        if (classes := batch.targets.image_labels) is not None:
            return list(map(self._draw_class, images, classes.numpy()))
        boxes, labels = batch.targets.boxes.numpy(), batch.targets.labels.numpy()
        types, extra, tiles = self.run.model.task.columns, batch.targets.extra, []
        arrays = {name: extra[name].numpy() for name in types if paddle.is_tensor(extra.get(name))}
        for n, (image, count) in enumerate(zip(images, batch.targets.counts, strict=False)):
            found = {name: types[name].from_collated(arrays[name][n, :count]) for name in arrays}
            columns = {name: column for name, column in found.items() if column is not None}
            tiles.append(self._draw_labels(image, boxes[n, :count], labels[n, :count], columns))
        return tiles

    def _draw_predictions(self, predictor: Predictor) -> list[Image]:
        with use_ema_weights(self.run.model, self.run.ema):
            # Skip unreadable images: the loader reports them.
            results = list(predictor.predict(self._samples.values(), lambda error: None))
        tiles = []
        for result in results:
            sample = self._samples[result.detections.image_id]
            objects = sample.objects
            tiles.append(
                self._draw_labels(result.image, objects.boxes, objects.labels, objects.extra)
                if sample.label is None
                else self._draw_class(result.image, sample.label)
            )
            tile, detections = _fit_to_tile(result.image, result.detections.above(_MIN_SCORE))
            tiles.append(result.task.draw(tile, detections, self.run.classes))
        return tiles

    def _draw_class(self, image: Image, label: int) -> Image:
        whole = np.array([[0, 0, *image.shape[1::-1]]])
        return self._draw_labels(image, whole, np.array([label]), {})

    def _draw_labels(
        self, image: Image, boxes: NDArray[Any], labels: NDArray[Any], columns: Columns
    ) -> Image:
        objects = Detections(0, boxes, np.ones(len(boxes)), labels, columns)
        tile, objects = _fit_to_tile(image, objects)
        return draw(tile, objects, self.run.classes, scores=False)


def _fit_to_tile(image: Image, detections: Detections) -> tuple[Image, Detections]:
    """Resize before drawing, so that lines and text have the same size in every tile."""
    factor = _TILE_SIZE / max(image.shape[:2])
    height, width = (max(1, round(side * factor)) for side in image.shape[:2])
    tile = np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
    return tile, detections.rescaled(scaling(factor, factor), (height, width))


def _grid(tiles: Sequence[Image], columns: int) -> Image:
    height, width = (max(tile.shape[axis] for tile in tiles) + 4 for axis in (0, 1))
    grid = np.full((-(-len(tiles) // columns) * height, columns * width, 3), 255, np.uint8)
    for number, tile in enumerate(tiles):
        top, left = number // columns * height, number % columns * width
        grid[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return grid
