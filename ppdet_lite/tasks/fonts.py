"""Find an installed font that can draw a class name."""

from __future__ import annotations

import functools
import logging
from pathlib import Path

from PIL import ImageFont

logger = logging.getLogger(__name__)

_STYLES = ("bold", "italic", "oblique", "light", "thin", "black", "mono", "serif", "condensed")


@functools.lru_cache(maxsize=1024)
def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont | None:
    """A font with a glyph for every character of `text`, or None if there is no such font."""
    if text.isascii():
        return ImageFont.load_default(size)
    path = _find_font_file(text)
    return None if path is None else ImageFont.truetype(path, size)


@functools.cache
def _find_font_file(text: str) -> str | None:
    from matplotlib.ft2font import FT2Font

    for path in _font_files():
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        if font.scalable and all(font.get_char_index(ord(letter)) for letter in f"{text} 0.9"):
            return path
    logger.warning(
        "No font on this system can draw '%s', so pictures show its class number. "
        "Install one, such as Noto Sans CJK.",
        text,
    )
    return None


@functools.cache
def _font_files() -> list[str]:
    """Matplotlib's own font, and then the system's, with regular styles first."""
    from matplotlib.font_manager import findfont, findSystemFonts

    def count_styles(path: str) -> int:
        return sum(style in Path(path).stem.lower() for style in _STYLES)

    # Not `fontManager.ttflist`: it is cached on disk, and misses fonts that are installed later.
    return [str(findfont("DejaVu Sans")), *sorted(sorted(findSystemFonts()), key=count_styles)]
