"""`Predictor`: batches images, runs a live or exported model on them, and returns results."""

from __future__ import annotations

import contextvars
import copy
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import cv2
import numpy as np

from ppdet_lite.config import PixelScale
from ppdet_lite.errors import DataError, UserError
from ppdet_lite.files import expand_home
from ppdet_lite.history import History
from ppdet_lite.runtime.backends import BackendOptions
from ppdet_lite.runtime.exported import ExportedNetwork
from ppdet_lite.runtime.onednn import disable_onednn_if_unsafe
from ppdet_lite.runtime.selection import ClassChoice, Selection, labels_of
from ppdet_lite.runtime.slicing import Slicing, Tile
from ppdet_lite.runtime.sources import (
    Source,
    is_one_source,
    open_source,
    source_path,
    with_pixel_scales,
)
from ppdet_lite.structures import Classes, Detections, Objects, Sample
from ppdet_lite.structures.geometry import scaling
from ppdet_lite.tasks import Result, Task
from ppdet_lite.transforms import HostBatch, Pipeline
from ppdet_lite.transforms.host_batch import detect_by_size
from ppdet_lite.transforms.reading import warn_once

T = TypeVar("T")
OnUnreadable = Callable[[DataError], None]
Threshold = float | Literal["auto"] | None
Network = Callable[[HostBatch], list[Detections]]
"""A live or exported model."""

_USUAL_LIMIT = 100  # a lower one was chosen on purpose, to get only the best
_RAISE_THE_LIMIT = (
    "For more, raise MultiClassNMS.keep_top_k (a DETR's DETRPostProcess.num_top_queries) when you "
    "load or export its weights."
)


class _Input(NamedTuple):
    """One input of the network: a full image, or one of its tiles."""

    sample: Sample
    source: Path | None
    full: Sample  # the full image
    tiles: list[Tile]  # all tiles of the full image; empty without slicing


@dataclass(eq=False, repr=False)
class Predictor:
    """Finds objects in images. Several threads may use one Predictor.

    >>> predictor = Predictor.from_export("output_inference/picodet_s_320")
    >>> predictor("street.jpg").save("boxes.jpg")
    >>> for result in predictor.predict(paths): ...
    """

    network: Network
    pipeline: Pipeline
    classes: Classes
    _: KW_ONLY
    task: Task = field(default_factory=Task)
    batch_size: int = 1
    slicing: Slicing | None = None
    history: History = field(default_factory=History)
    max_detections: int | None = None  # the most that the network finds in one input, if known
    edited_threshold: float | None = None  # an export's `draw_threshold`, if the user changed it
    runs_concurrently: bool = False  # otherwise threads take turns with the network

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UserError(f"batch_size is {self.batch_size}, but must be at least 1.")
        if self.slicing:
            self.task.require_boxes("Slicing")
        self._network_lock = nullcontext() if self.runs_concurrently else threading.Lock()
        self._prefetch = _Prefetcher()
        self._selection = Selection()

    @classmethod
    def from_export(
        cls,
        model_dir: str | Path,
        options: BackendOptions | None = None,
        *,
        batch_size: int = 1,
        slicing: Slicing | None = None,
        pixel_scale: PixelScale | None = None,
    ) -> Predictor:
        """Run a folder that we or PaddleDetection exported, by default on all usable cores.

        `pixel_scale` replaces the export's own.
        """
        folder = expand_home(model_dir)
        options = disable_onednn_if_unsafe(folder, options or BackendOptions())
        network = ExportedNetwork(folder, options, batch_size)
        manifest = network.manifest
        pipeline = manifest.pipeline()
        pipeline.pixel_scale = pixel_scale or pipeline.pixel_scale
        return cls(
            network,
            pipeline,
            manifest.classes,
            task=manifest.task,
            batch_size=batch_size,
            slicing=slicing,
            history=manifest.history,
            max_detections=manifest.nms().keep_top_k if manifest.NMS else None,
            edited_threshold=manifest.edited_threshold,
            runs_concurrently=network.backend.runs_concurrently,
        )

    def with_options(
        self, classes: ClassChoice | None, max_det: int | None, slicing: Slicing | None = None
    ) -> Predictor:
        """A copy, with the same network, that keeps the best `max_det` detections of `classes`."""
        if slicing:
            self.task.require_boxes("Slicing")
        other = copy.copy(self)
        other.slicing = slicing or self.slicing
        labels = None if classes is None else labels_of(classes, self.classes)
        other._selection = Selection(labels, max_det)
        if not other.slicing and 0 < (self.max_detections or 0) < (max_det or 0):
            warn_once(
                f"max_det is {max_det}, but this model finds at most {self.max_detections} objects "
                f"in an image. {_RAISE_THE_LIMIT}"
            )
        return other

    def above(self, threshold: float) -> Predictor:
        """A copy that drops the detections below `threshold`, before any further work on them."""
        other = copy.copy(self)
        other._selection = replace(self._selection, min_score=threshold)
        return other

    def __call__(self, source: Source) -> Result:
        """The result for one path, image file's bytes, uint8 RGB array or PIL image."""
        [result] = self._results(self._batches(iter([source]), None))
        return result

    def predict(
        self, sources: Iterable[Source] | Source, on_unreadable: OnUnreadable | None = None
    ) -> Generator[Result, None, None]:
        """A result for each source, in order. The next batch is decoded while this one runs.

        A result's `image_id` is the position of its source, but a data set's `Sample` keeps its
        id, and its result has the image size that its labels state. A source that cannot be read
        raises DataError, unless `on_unreadable` is given: then it is reported there and skipped.
        """
        many: Any = [sources] if is_one_source(sources) else sources
        batches = self._batches(many, on_unreadable)
        if isinstance(many, list | tuple) and len(many) <= self.batch_size:
            yield from self._results(batches)  # one batch has nothing to overlap with
        else:
            with closing(self._prefetch(batches)) as prefetched:
                yield from self._results(prefetched)

    def resolve_threshold(self, threshold: Threshold) -> float:
        """The score threshold to use: None is 0.5, and "auto" is the one that validation found.

        If the user has edited an export's `draw_threshold`, that value replaces both.
        """
        name, edited = "--threshold", self.edited_threshold
        if threshold in (None, "auto") and edited is not None:
            name, threshold = "draw_threshold in infer_cfg.yml", edited
        elif threshold is None or (threshold == "auto" and not self.task.has_boxes):
            threshold = self.task.default_threshold
        elif threshold == "auto":
            threshold = self.history.threshold
        if threshold is None:
            raise UserError(
                "This model carries no threshold for 'auto': only one that found objects in "
                "validation (train --eval) does. Give --threshold a number, such as the one that "
                "the evaluation report suggests."
            )
        if isinstance(threshold, str) or not 0 <= threshold <= 1:
            raise UserError(f"{name} is {threshold}, but must be from 0 to 1.")
        return threshold

    def _inputs(
        self, sources: Iterable[Source], on_unreadable: OnUnreadable | None
    ) -> Iterator[_Input]:
        scaled = with_pixel_scales(sources, self.pipeline.pixel_scale)
        for position, (source, pixel_scale) in enumerate(scaled):
            try:
                full = open_source(source, position, pixel_scale)
            except DataError as error:
                if on_unreadable is None:
                    raise
                on_unreadable(error)
                continue
            path, image = source_path(source), np.asarray(full.image)
            if self.slicing is None:
                yield _Input(replace(full, objects=Objects.of()), path, full, [])
                continue
            tiles = self.slicing.tiles(*image.shape[:2])
            for x1, y1, x2, y2 in tiles:
                sample = Sample(full.image_id, full.path, image=image[y1:y2, x1:x2])
                yield _Input(sample, path, full, tiles)

    def _batches(
        self, sources: Iterable[Source], on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[list[_Input], HostBatch]]:
        inputs = self._inputs(sources, on_unreadable)
        while group := list(itertools.islice(inputs, self.batch_size)):
            yield group, self.pipeline([item.sample for item in group])

    def _results(self, batches: Iterator[tuple[list[_Input], HostBatch]]) -> Iterator[Result]:
        parts: list[Detections] = []
        for inputs, batch in batches:
            for item, found in zip(inputs, self.detect(batch), strict=True):
                self._warn_if_truncated(found)
                if self.slicing:
                    parts.append(found)
                    if len(parts) < len(item.tiles):
                        continue
                    found, parts = self.slicing.combine(item.tiles, parts, self.task), []
                yield self._result(item, found)

    def _warn_if_truncated(self, found: Detections) -> None:
        is_full = self.task.has_boxes and _USUAL_LIMIT <= len(found) == self.max_detections
        if is_full and found.scores.min() >= self.task.default_threshold:
            warn_once(
                f"An image may hold more than the {len(found)} objects that this model can give. "
                f"{_RAISE_THE_LIMIT}"
            )

    def detect(self, batch: HostBatch) -> list[Detections]:
        with self._network_lock:
            return detect_by_size(
                batch.padded_sizes, lambda rows, size: self.network(batch.select(rows, size))
            )

    def _result(self, item: _Input, found: Detections) -> Result:
        """A result has the size that the labels state, which may differ from the file's."""
        image, size, (y, x) = np.asarray(item.full.image), item.full.size, item.full.scale_factor
        if size and (y, x) != (1, 1):
            image = cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR)
            if self.slicing:  # otherwise the network has already undone `scale_factor`
                found = found.rescaled(scaling(1 / x, 1 / y), size)
        return Result(self._selection(found), self.classes, item.source, image, self.task)


class _Prefetcher:
    """Each iteration has a thread to itself. Threads are reused, since each leaks native memory.

    They end when this object is deleted.
    """

    def __init__(self) -> None:
        # By process id, since a forked child has none of its parent's threads.
        self._idle: dict[int, list[ThreadPoolExecutor]] = defaultdict(list)

    def __call__(self, items: Iterator[T]) -> Generator[T, None, None]:
        """Yield the items, computing the next one in the thread while the current one is used."""
        context = contextvars.copy_context()  # so that the thread logs to the caller's run
        next_item = partial(context.run, lambda: next(items, None))
        idle = self._idle[os.getpid()]
        try:
            thread = idle.pop()
        except IndexError:
            thread = ThreadPoolExecutor(1, thread_name_prefix="decode")
        future = thread.submit(next_item)
        try:
            while (item := future.result()) is not None:
                future = thread.submit(next_item)
                yield item
        finally:
            wait([future])
            idle.append(thread)
