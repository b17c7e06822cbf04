"""Hooks into the training loop: logging, monitors, limits and the like."""

from ppdet_lite.engine.callbacks.base import Callback, ComposeCallback, Every, Run, StopTraining

__all__ = ["Callback", "ComposeCallback", "Every", "Run", "StopTraining"]
