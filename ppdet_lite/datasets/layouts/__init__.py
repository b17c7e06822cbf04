"""Recognising a folder of labelled images: its format, its splits, and what labels what."""

from ppdet_lite.datasets.layouts.layout import FORMATS, Format, Layout
from ppdet_lite.datasets.layouts.recognition import find_layout

__all__ = ["FORMATS", "Format", "Layout", "find_layout"]
