"""Data loading: the readers of a config, samplers and worker processes."""

from ppdet_lite.loader.loader import Loader
from ppdet_lite.loader.readers import EvalReader, TestReader, TrainReader

__all__ = ["EvalReader", "Loader", "TestReader", "TrainReader"]
