"""Hooks into the training loop: logging, monitors, limits and the like."""

from ppdet_lite.engine.callbacks.base import Callback, ComposeCallback, Run, StopTraining
from ppdet_lite.engine.callbacks.every import Every

__all__ = ["Callback", "ComposeCallback", "Every", "Run", "StopTraining"]
