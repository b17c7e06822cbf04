"""Callbacks observe a run. Importing this package registers those that a config can name."""

from ppdet_lite.engine.callbacks.base import Callback, ComposeCallback, Run, StopTraining
from ppdet_lite.engine.callbacks.checkpointer import Checkpointer
from ppdet_lite.engine.callbacks.defaults import default_callbacks
from ppdet_lite.engine.callbacks.every import Every

__all__ = [
    "Callback",
    "Checkpointer",
    "ComposeCallback",
    "Every",
    "Run",
    "StopTraining",
    "default_callbacks",
]
