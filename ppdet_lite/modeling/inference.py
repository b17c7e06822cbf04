"""Put a model in evaluation mode for a while."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import paddle

from ppdet_lite.modeling.detector import Detector
from ppdet_lite.modeling.fusion import fused
from ppdet_lite.paddle_api import preserve_train_mode


@contextmanager
def inference_context(model: Detector) -> Iterator[None]:
    """Evaluation mode without gradients. Afterwards each layer is in the mode that it had."""
    modes = [(layer, layer.training) for layer in model.sublayers(include_self=True)]
    try:
        with preserve_train_mode(), paddle.no_grad():
            model.eval()
            yield
    finally:
        for layer, training in modes:
            layer.training = training


@contextmanager
def fused_context(model: Detector) -> Iterator[None]:
    """`inference_context` for many batches. The weights must not change inside."""
    with inference_context(model), fused(model):
        yield
