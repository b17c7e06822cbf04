"""Pixels with edits pending, so that a chain of edits costs one resampling."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ppdet_lite.transforms.colour import ColourChange, recolour
from ppdet_lite.transforms.reading import ImageFile, Orientation, Size

Fill = tuple[float, ...]

_SWATCH = (64, 64)
_RIM = np.arange(4, 20)  # at least Lanczos's reach
_SPARE_DETAIL = 2  # source pixels kept for each resized one when a JPEG is decoded smaller


class Rect(NamedTuple):
    x1: int
    y1: int
    x2: int
    y2: int

    @classmethod
    def of(cls, size: Size, x: int = 0, y: int = 0) -> Rect:
        return cls(x, y, x + size[1], y + size[0])

    @property
    def size(self) -> Size:
        return max(self.y2 - self.y1, 0), max(self.x2 - self.x1, 0)

    def __and__(self, other: Rect) -> Rect:
        x1, y1 = max(self.x1, other.x1), max(self.y1, other.y1)
        return Rect(x1, y1, max(x1, min(self.x2, other.x2)), max(y1, min(self.y2, other.y2)))

    def shifted(self, x: int, y: int) -> Rect:
        return Rect(self.x1 + x, self.y1 + y, self.x2 + x, self.y2 + y)

    def shrunk(self, factor: int) -> Rect:
        return Rect(*(round(edge / factor) for edge in self))

    def cut(self, image: NDArray[Any]) -> NDArray[Any]:
        return image[self.y1 : self.y2, self.x1 : self.x2]


@dataclass(frozen=True)
class Picture:
    """The `visible` part of `source`, recoloured, laid on a `frame` of `fill`, then turned.

    Rectangles are in the source's full-size pixels. The source is never written to.
    """

    source: NDArray[Any] | ImageFile
    visible: Rect
    frame: Rect
    fill: Fill = ()
    orientation: Orientation = Orientation()  # noqa: RUF009
    changes: tuple[ColourChange, ...] = ()
    recoloured_area: Rect | None = None  # what was visible when the changes were drawn
    shrink: int = 1  # how many times smaller than full size the source was decoded

    @classmethod
    def of(cls, source: NDArray[Any] | ImageFile) -> Picture:
        if isinstance(source, ImageFile):
            whole = Rect.of(source.stored_size)
            return cls(source, whole, whole, orientation=source.orientation)
        whole = Rect.of((source.shape[0], source.shape[1]))
        return cls(source, whole, whole)

    @property
    def size(self) -> Size:
        return self.orientation.size(self.frame.size)

    def turned(self, turn: Orientation) -> Picture:
        return replace(self, orientation=self.orientation.then(turn))

    def window(self, area: Rect, fill: Fill = ()) -> Picture:
        """A crop or, where `area` reaches outside and there is a `fill`, a padding."""
        if fill and self.frame != self.visible and fill != self.fill:
            return self.flattened().window(area, fill)
        height, width = self.size
        x1, y1, x2, y2 = area
        if self.orientation.mirror_x:
            x1, x2 = width - x2, width - x1
        if self.orientation.mirror_y:
            y1, y2 = height - y2, height - y1
        stored = Rect(y1, x1, y2, x2) if self.orientation.transposed else Rect(x1, y1, x2, y2)
        frame = stored.shifted(self.frame.x1, self.frame.y1)
        return replace(self, frame=frame, visible=self.visible & frame, fill=fill or self.fill)

    def recoloured(self, changes: tuple[ColourChange, ...]) -> Picture:
        base = self.flattened() if self.changes or self.frame != self.visible else self
        if isinstance(base.source, np.ndarray) and base.source.dtype != np.uint8:
            base = replace(base, source=np.rint(base.source.clip(0, 255)).astype(np.uint8))
        return replace(base, changes=changes, recoloured_area=base.visible)

    def loaded(self, largest: Size | None = None) -> Picture:
        """Decoded, with only the detail that resizing to at most `largest` needs."""
        if not isinstance(self.source, ImageFile):
            return self
        shrink = 1
        if largest is not None and self.source.is_plain_jpeg:
            spare = min(self.size[0] / largest[0], self.size[1] / largest[1]) / _SPARE_DETAIL
            shrink = next((factor for factor in (8, 4, 2) if factor <= spare), 1)
        return replace(self, source=self.source.stored_pixels(shrink), shrink=shrink)

    def flattened(self) -> Picture:
        return Picture.of(self.pixels())

    def pixels(self) -> NDArray[Any]:
        """With every edit made. The result may share memory with the source."""
        return self.resized(self.size, cv2.INTER_LINEAR)

    def resized(self, size: Size, interp: int) -> NDArray[Any]:
        if isinstance(self.source, ImageFile):
            return self.loaded(size).resized(size, interp)
        size = self.orientation.size(size)
        visible, frame = self.visible.shrunk(self.shrink), self.frame.shrunk(self.shrink)
        content = visible.cut(self.source)
        if visible != frame:
            place = visible.shifted(-frame.x1, -frame.y1)
            result = self._framed(content, place, frame.size, size, interp)
        elif size[0] * size[1] < frame.size[0] * frame.size[1]:
            result = self._recoloured(_resize(content, size, interp))
        else:
            result = _resize(self._recoloured(content), size, interp)
        return self.orientation.apply(result)

    def _recoloured(self, image: NDArray[Any]) -> NDArray[Any]:
        if not self.changes:
            return image
        assert self.recoloured_area is not None and isinstance(self.source, np.ndarray)
        area = self.recoloured_area.shrunk(self.shrink).cut(self.source)
        return recolour(image, self.changes, _resize(area, _SWATCH, cv2.INTER_NEAREST))

    def _framed(
        self, content: NDArray[Any], place: Rect, frame: Size, size: Size, interp: int
    ) -> NDArray[Any]:
        """Resample only `content`, which lies at `place` in the frame, and a thin rim of fill."""
        whole_fill = all(value % 1 == 0 and 0 <= value <= 255 for value in self.fill)
        canvas = np.empty((*size, 3), content.dtype if whole_fill else np.float32)
        canvas[0] = self.fill
        canvas[1:] = canvas[0]
        if content.size == 0:
            return canvas
        place = Rect.of((content.shape[0], content.shape[1]), place.x1, place.y1)
        left, right, x1, x2 = _rim(place.x1, place.x2, frame[1], size[1])
        top, bottom, y1, y2 = _rim(place.y1, place.y2, frame[0], size[0])
        target = Rect(x1, y1, x2, y2)
        if min(target.size) > 0:
            content = self._recoloured(content).astype(canvas.dtype, copy=False)
            rimmed = cv2.copyMakeBorder(
                content, top, bottom, left, right, cv2.BORDER_CONSTANT, value=self.fill
            )
            target.cut(canvas)[:] = _resize(rimmed, target.size, interp)
        return canvas


def _rim(start: int, end: int, length: int, resized: int) -> tuple[int, int, int, int]:
    """Along one axis: the rim's two widths, and where its outer edges land after resizing.

    `cv2.resize` can only fill whole pixels, so each width is the one that lands nearest to one.
    """
    scale = resized / length
    edges = np.clip([start - _RIM, end + _RIM], 0, length)
    misses = np.abs(edges * scale - np.rint(edges * scale))
    first, last = edges[(0, 1), misses.argmin(axis=1)].tolist()
    return start - first, last - end, round(first * scale), round(last * scale)


def _resize(image: NDArray[Any], size: Size, interp: int) -> NDArray[Any]:
    return image if image.shape[:2] == size else cv2.resize(image, size[::-1], interpolation=interp)
