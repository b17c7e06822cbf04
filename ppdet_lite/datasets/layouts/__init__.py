"""Detect a data folder's layout: its label format, its splits, and each label file's image."""

from ppdet_lite.datasets.layouts.layout import Format, Layout
from ppdet_lite.datasets.layouts.recognition import find_layout

__all__ = ["Format", "Layout", "find_layout"]
