"""Which score threshold a prediction uses."""

from ppdet_lite.runtime.predictor import Predictor, Threshold

__all__ = ["Threshold", "resolve_threshold"]

resolve_threshold = Predictor.resolve_threshold
