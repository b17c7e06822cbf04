"""From images to results, through a live model or an exported one."""

from __future__ import annotations

import contextvars
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ppdet_lite.errors import DataError, UserError
from ppdet_lite.history import History
from ppdet_lite.runtime.backends import BackendOptions
from ppdet_lite.runtime.exported import ExportedNetwork
from ppdet_lite.runtime.manifest import DEFAULT_THRESHOLD
from ppdet_lite.runtime.onednn import without_unproven_onednn
from ppdet_lite.runtime.slicing import Slicing, Tile
from ppdet_lite.runtime.sources import Source, open_source, source_path, with_pixel_scales
from ppdet_lite.structures import Classes, Detections, Objects, Sample
from ppdet_lite.structures.geometry import scaling
from ppdet_lite.tasks import Result, Task
from ppdet_lite.transforms.host_batch import detect_by_size

if TYPE_CHECKING:
    from ppdet_lite.transforms import HostBatch, Pipeline

T = TypeVar("T")
OnUnreadable = Callable[[DataError], None]
Threshold = float | Literal["auto"] | None


class Network(Protocol):
    """What live and exported models share: one `Detections` for each image of a batch.

    A Predictor never calls its network from two threads at once.
    """

    def __call__(self, batch: HostBatch, /) -> list[Detections]: ...


class _Piece(NamedTuple):
    """What the network sees at once of an image: all of it, or one of its tiles."""

    sample: Sample
    source: Path | None
    whole: Sample
    tiles: list[Tile]


class Predictor:
    """Finds objects in images. Several threads may use one Predictor.

    >>> predictor = Predictor.from_export("output_inference/picodet_s_320")
    >>> predictor("street.jpg").save("boxes.jpg")
    >>> for result in predictor.predict(paths): ...
    """

    def __init__(
        self,
        network: Network,
        pipeline: Pipeline,
        classes: Classes,
        *,
        task: Task = Task(),  # noqa: B008
        batch_size: int = 1,
        slicing: Slicing | None = None,
        history: History = History(),  # noqa: B008
    ) -> None:
        if batch_size < 1:
            raise UserError(f"batch_size is {batch_size}, but must be at least 1.")
        self.network = network
        self.pipeline = pipeline
        self.classes = classes
        self.task = task
        self.batch_size = batch_size
        self.slicing = slicing
        self.history = history
        self._network_in_use = threading.Lock()

    @classmethod
    def from_export(
        cls,
        model_dir: str | Path,
        options: BackendOptions | None = None,
        *,
        batch_size: int = 1,
        slicing: Slicing | None = None,
        pixel_scale: float | None = None,
    ) -> Predictor:
        """Run a folder that we or PaddleDetection exported, by default on all usable cores.

        `pixel_scale` replaces the export's own.
        """
        folder = Path(model_dir).expanduser()
        options = without_unproven_onednn(folder, options or BackendOptions())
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
        )

    def __call__(self, source: Source) -> Result:
        """The result for one path, uint8 RGB array or PIL image."""
        [result] = self._results(self._batches(iter([source]), None))
        return result

    def predict(
        self, sources: Iterable[Source] | Source, on_unreadable: OnUnreadable | None = None
    ) -> Generator[Result, None, None]:
        """A result for each source, in order. The next batch is decoded while this one runs.

        A result's `image_id` is the position of its source, but a data set's `Sample` keeps its
        own, and its result is at the size that its labels state. A source that cannot be read
        raises DataError; with `on_unreadable` it is reported there and left out.
        """
        if isinstance(sources, str | os.PathLike | Image.Image | Sample) or (
            isinstance(sources, np.ndarray) and sources.ndim < 4
        ):
            sources = [sources]
        with closing(_one_ahead(self._batches(sources, on_unreadable))) as batches:
            yield from self._results(batches)

    def resolve_threshold(self, threshold: Threshold) -> float:
        """The score threshold to use: None is 0.5, and "auto" is the one that validation found.

        If the user has edited an export's `draw_threshold`, that value replaces both.
        """
        name, network = "--threshold", self.network
        edited = network.manifest.edited_threshold if isinstance(network, ExportedNetwork) else None
        if threshold in (None, "auto") and edited is not None:
            name, threshold = "draw_threshold in infer_cfg.yml", edited
        elif threshold is None:
            threshold = DEFAULT_THRESHOLD
        elif threshold == "auto":
            threshold = self.history.threshold
        if threshold is None:
            raise UserError(
                "This model carries no threshold for 'auto': only one trained with --eval does. "
                "Give --threshold a number, such as the one that the evaluation report suggests."
            )
        if isinstance(threshold, str) or not 0 <= threshold <= 1:
            raise UserError(f"{name} is {threshold}, but must be from 0 to 1.")
        return threshold

    def _pieces(
        self, sources: Iterable[Source], on_unreadable: OnUnreadable | None
    ) -> Iterator[_Piece]:
        scaled = with_pixel_scales(sources, self.pipeline.pixel_scale)
        for position, (source, pixel_scale) in enumerate(scaled):
            try:
                whole = open_source(source, position, pixel_scale)
            except DataError as error:
                if on_unreadable is None:
                    raise
                on_unreadable(error)
                continue
            path, image = source_path(source), np.asarray(whole.image)
            if self.slicing is None:
                yield _Piece(replace(whole, objects=Objects.of()), path, whole, [])
                continue
            tiles = self.slicing.tiles(*image.shape[:2])
            for x1, y1, x2, y2 in tiles:
                sample = Sample(whole.image_id, whole.path, image=image[y1:y2, x1:x2])
                yield _Piece(sample, path, whole, tiles)

    def _batches(
        self, sources: Iterable[Source], on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[list[_Piece], HostBatch]]:
        pieces = self._pieces(sources, on_unreadable)
        while group := list(itertools.islice(pieces, self.batch_size)):
            yield group, self.pipeline([piece.sample for piece in group])

    def _results(self, batches: Iterator[tuple[list[_Piece], HostBatch]]) -> Iterator[Result]:
        parts: list[Detections] = []
        for pieces, batch in batches:
            for piece, found in zip(pieces, self._detect(batch), strict=True):
                if self.slicing:
                    parts.append(found)
                    if len(parts) < len(piece.tiles):
                        continue
                    found = _at_label_size(self.slicing.combine(piece.tiles, parts), piece.whole)
                    parts = []
                image = _image_at_label_size(piece.whole)
                yield Result(found, self.classes, piece.source, image, self.task)

    def _detect(self, batch: HostBatch) -> list[Detections]:
        with self._network_in_use:
            return detect_by_size(
                batch.padded_sizes, lambda rows, size: self.network(batch.select(rows, size))
            )


def _at_label_size(found: Detections, whole: Sample) -> Detections:
    """From the pixels of a sample's image to those of its labels."""
    if whole.size is None or whole.scale_factor == (1, 1):
        return found
    y, x = whole.scale_factor
    return found.rescaled(scaling(1 / x, 1 / y), whole.size)


def _image_at_label_size(whole: Sample) -> NDArray[Any]:
    pixels = np.asarray(whole.image)
    if whole.size is None or whole.scale_factor == (1, 1):
        return pixels
    return cv2.resize(pixels, whole.size[::-1], interpolation=cv2.INTER_LINEAR)


def _one_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, each made in another thread while the one before it is in use."""
    context = contextvars.copy_context()  # it says where log lines go

    def next_item() -> T | None:
        return context.run(lambda: next(items, None))

    with ThreadPoolExecutor(1, thread_name_prefix="decode") as thread:
        coming = thread.submit(next_item)
        while (item := coming.result()) is not None:
            coming = thread.submit(next_item)
            yield item
