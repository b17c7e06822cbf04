"""Writing a model as a folder that runs without its code, and proving that it is the same."""

from ppdet_lite.export.exporter import export_model
from ppdet_lite.export.options import ExportOptions

__all__ = ["ExportOptions", "export_model"]
