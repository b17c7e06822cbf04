"""The jobs behind the commands and the Python API: train, evaluate, predict, export and quantize.

A job does not parse flags, print or exit. It imports Paddle only when it needs it.
"""

from ppdet_lite.jobs.configs import config_in_weights
from ppdet_lite.jobs.data_check import check_data
from ppdet_lite.jobs.evaluation import evaluate
from ppdet_lite.jobs.models import export, load_predictor
from ppdet_lite.jobs.prediction import find_input_images, predict, read_image_list, stream
from ppdet_lite.jobs.quantization import quantize
from ppdet_lite.jobs.training import train

__all__ = [
    "check_data",
    "config_in_weights",
    "evaluate",
    "export",
    "find_input_images",
    "load_predictor",
    "predict",
    "quantize",
    "read_image_list",
    "stream",
    "train",
]
