"""The checkpoint format, a run's folder and its mirror, and resuming from either."""

from ppdet_lite.checkpoint.reading import read_weights
from ppdet_lite.weights import load_pretrained

__all__ = ["load_pretrained", "read_weights"]
