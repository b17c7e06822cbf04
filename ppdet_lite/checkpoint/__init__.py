"""A run's folder: its checkpoints, its mirror, and resuming from either."""

from ppdet_lite.weights import load_pretrained, read_weights

__all__ = ["load_pretrained", "read_weights"]
