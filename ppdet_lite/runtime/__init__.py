"""Prediction with a live or exported model, on images and videos. Only one backend needs Paddle."""

from ppdet_lite.runtime.backends import BackendOptions
from ppdet_lite.runtime.image_files import predict_files
from ppdet_lite.runtime.predictor import Predictor, Threshold
from ppdet_lite.runtime.slicing import Slicing
from ppdet_lite.runtime.sources import Source
from ppdet_lite.runtime.video import predict_video
from ppdet_lite.runtime.writers import Outputs

__all__ = [
    "BackendOptions",
    "Outputs",
    "Predictor",
    "Slicing",
    "Source",
    "Threshold",
    "predict_files",
    "predict_video",
]
