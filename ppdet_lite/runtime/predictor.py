"""From images to results, through a live model or an exported one."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ppdet_lite.errors import DataError, UserError
from ppdet_lite.history import History
from ppdet_lite.runtime.backends import BackendOptions
from ppdet_lite.runtime.exported import ExportedNetwork
from ppdet_lite.runtime.onednn import without_unproven_onednn
from ppdet_lite.runtime.results import Result
from ppdet_lite.runtime.slicing import Slicing, Tile
from ppdet_lite.runtime.sources import Source, open_source
from ppdet_lite.structures import Classes, Detections, Sample

if TYPE_CHECKING:
    from ppdet_lite.transforms import HostBatch, Pipeline

T = TypeVar("T")
OnUnreadable = Callable[[DataError], None]


class Network(Protocol):
    """What live and exported models share: one `Detections` for each image of a batch.

    A Predictor never calls its network from two threads at once.
    """

    def __call__(self, batch: HostBatch, /) -> list[Detections]: ...


class _Piece(NamedTuple):
    """What the network sees at once of an image: all of it, or one of its tiles."""

    sample: Sample
    source: Path | None
    image: NDArray[np.uint8]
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
        batch_size: int = 1,
        slicing: Slicing | None = None,
        history: History = History(),  # noqa: B008
    ) -> None:
        if batch_size < 1:
            raise UserError(f"batch_size is {batch_size}, but must be at least 1.")
        self.network = network
        self.pipeline = pipeline
        self.classes = classes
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
    ) -> Predictor:
        """Run a folder that we or PaddleDetection exported, by default on all usable cores."""
        folder = Path(model_dir).expanduser()
        options = without_unproven_onednn(folder, options or BackendOptions())
        network = ExportedNetwork(folder, options, batch_size)
        manifest = network.manifest
        return cls(
            network, manifest.pipeline(), manifest.classes, batch_size=batch_size, slicing=slicing
        )

    def __call__(self, source: Source) -> Result:
        """The result for one path, uint8 RGB array or PIL image."""
        [result] = self._results(self._batches([source], None))
        return result

    def predict(
        self, sources: Iterable[Source] | Source, on_unreadable: OnUnreadable | None = None
    ) -> Generator[Result, None, None]:
        """A result for each source, in order. The next batch is decoded while this one runs.

        A result's `image_id` is the position of its source, but a data set's `Sample` keeps its
        own. A source that cannot be read raises DataError; with `on_unreadable` it is reported
        there and left out.
        """
        if isinstance(sources, str | os.PathLike | Image.Image | Sample) or (
            isinstance(sources, np.ndarray) and sources.ndim < 4
        ):
            sources = [sources]
        with closing(_one_ahead(self._batches(sources, on_unreadable))) as batches:
            yield from self._results(batches)

    def _pieces(
        self, sources: Iterable[Source], on_unreadable: OnUnreadable | None
    ) -> Iterator[_Piece]:
        for position, source in enumerate(sources):
            try:
                image_id, path, image = open_source(source, position)
            except DataError as error:
                if on_unreadable is None:
                    raise
                on_unreadable(error)
                continue
            height, width = image.shape[:2]
            whole = [Tile(0, 0, width, height)]
            tiles = self.slicing.tiles(height, width) if self.slicing else whole
            name = path or Path(f"image {position}")
            for x1, y1, x2, y2 in tiles:
                yield _Piece(Sample(image_id, name, image=image[y1:y2, x1:x2]), path, image, tiles)

    def _batches(
        self, sources: Iterable[Source], on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[list[_Piece], HostBatch]]:
        pieces = self._pieces(sources, on_unreadable)
        while group := list(itertools.islice(pieces, self.batch_size)):
            yield group, self.pipeline([piece.sample for piece in group])

    def _results(self, batches: Iterator[tuple[list[_Piece], HostBatch]]) -> Iterator[Result]:
        parts: list[Detections] = []
        for pieces, batch in batches:
            with self._network_in_use:
                found = self.network(batch)
            for piece, detections in zip(pieces, found, strict=True):
                parts.append(detections)
                if len(parts) == len(piece.tiles):
                    joined = self.slicing.combine(piece.tiles, parts) if self.slicing else parts[0]
                    parts = []
                    yield Result(joined, self.classes, piece.source, piece.image)


def _one_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, each made in another thread while the one before it is in use."""
    with ThreadPoolExecutor(1, thread_name_prefix="decode") as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
