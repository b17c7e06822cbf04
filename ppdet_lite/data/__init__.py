"""Readers, and the loaders that they make of data sets."""

from ppdet_lite.data.loader import Loader
from ppdet_lite.data.readers import EvalReader, TestReader, TrainReader

__all__ = ["EvalReader", "Loader", "TestReader", "TrainReader"]
