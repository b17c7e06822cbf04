"""Detectors and their components. Importing this package registers all of them."""

import importlib
import pkgutil

from ppdet_lite.paddle_api import load_paddle

load_paddle()

from ppdet_lite.modeling.detector import Detector, ExportTraits, ShapeSpec  # noqa: E402

__all__ = ["Detector", "ExportTraits", "ShapeSpec"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
