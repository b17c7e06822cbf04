"""Export a model as a folder that runs without its code, and check it against the live model."""

from ppdet_lite.paddle_api import load_paddle

load_paddle()

from ppdet_lite.export.exporter import ExportOptions, export_model  # noqa: E402

__all__ = ["ExportOptions", "export_model"]
