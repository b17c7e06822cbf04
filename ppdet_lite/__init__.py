"""An object-detection engine on PaddlePaddle. Importing this package does not import Paddle.

>>> model = ppdet_lite.load("picodet_s_320")
>>> model.train(data="my_data")
>>> model("photo.jpg").save("boxes.jpg")
"""

import importlib
from typing import TYPE_CHECKING

from ppdet_lite.errors import UserError

if TYPE_CHECKING:
    from ppdet_lite.api import Evaluation, Model, Result, SavedRun, load

__version__ = "0.2.0"
__all__ = ["Evaluation", "Model", "Result", "SavedRun", "UserError", "load"]

if not TYPE_CHECKING:  # with a module __getattr__, type checkers accept any misspelt name

    def __getattr__(name: str) -> object:
        """Import the API on first use, so that the command line starts quickly."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("ppdet_lite.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
