"""Readers, and the loaders that they make of data sets."""

from ppdet_lite.loader.loader import Loader
from ppdet_lite.loader.readers import EvalReader, TestReader, TrainReader

__all__ = ["EvalReader", "Loader", "TestReader", "TrainReader"]
