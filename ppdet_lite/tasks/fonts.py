"""Finding a font that can draw a class name, among those that are already here."""

from __future__ import annotations

import functools
import logging
from pathlib import Path

from PIL import ImageFont

logger = logging.getLogger(__name__)

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
_ORNATE = ("bold", "italic", "oblique", "light", "thin", "black", "mono", "serif", "condensed")


@functools.lru_cache(maxsize=1024)
def font_for(text: str, size: int) -> Font | None:
    """A font with a glyph for every character of `text`, if the system has one."""
    if text.isascii():
        return ImageFont.load_default(size)
    path = _font_file_for(text)
    return None if path is None else ImageFont.truetype(path, size)


@functools.cache
def _font_file_for(text: str) -> str | None:
    from matplotlib.ft2font import FT2Font

    wanted = {ord(character) for character in f"{text} 0.9"}
    for path in _system_fonts():
        try:
            face = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        if face.scalable and all(face.get_char_index(code) for code in wanted):
            return path
    logger.warning(
        "No font on this system can draw '%s', so pictures show its class number. "
        "Install one, such as Noto Sans CJK.",
        text,
    )
    return None


@functools.cache
def _system_fonts() -> list[str]:
    """Font files, the plainest first."""
    from matplotlib.font_manager import findSystemFonts

    def ornament(path: str) -> tuple[int, str]:
        return sum(word in Path(path).stem.lower() for word in _ORNATE), path

    return sorted(findSystemFonts(), key=ornament)
