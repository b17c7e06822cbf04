"""Finding, downloading, reading and converting weights, and loading them into a model."""

from ppdet_lite.weights.download import is_url
from ppdet_lite.weights.files import Weights, locate_weights, read_weights, write_weights
from ppdet_lite.weights.matching import (
    MatchReport,
    load_pretrained,
    load_strictly,
    model_arrays,
)
from ppdet_lite.weights.pickles import read_pickle, write_pickle

__all__ = [
    "MatchReport",
    "Weights",
    "is_url",
    "load_pretrained",
    "load_strictly",
    "locate_weights",
    "model_arrays",
    "read_pickle",
    "read_weights",
    "write_pickle",
    "write_weights",
]
