"""Weights and checkpoints: finding, reading, matching and storing them."""

from ppdet_lite.checkpoint.download import is_url
from ppdet_lite.checkpoint.matching import (
    MatchReport,
    load_pretrained,
    load_strictly,
    model_arrays,
)
from ppdet_lite.checkpoint.pickles import read_pickle, write_pickle
from ppdet_lite.checkpoint.weights import Weights, locate_weights, read_weights, write_weights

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
