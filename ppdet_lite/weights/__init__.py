"""Find, download, read and convert weights, and load them into a model."""

from ppdet_lite.weights.matching import load_pretrained, load_strictly
from ppdet_lite.weights.pdparams import read_pdparams, write_weights
from ppdet_lite.weights.pickles import read_pickle, write_pickle
from ppdet_lite.weights.sources import is_url, locate_weights
from ppdet_lite.weights.weights import Weights, model_arrays

__all__ = [
    "Weights",
    "is_url",
    "load_pretrained",
    "load_strictly",
    "locate_weights",
    "model_arrays",
    "read_pdparams",
    "read_pickle",
    "write_pickle",
    "write_weights",
]
