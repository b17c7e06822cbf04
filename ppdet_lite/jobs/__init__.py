"""One way to train, evaluate, predict and export. The commands and the Python API call these.

Each is a function of a config. None parses flags, prints or exits, and none imports Paddle before
it needs it.
"""

from ppdet_lite.jobs.configs import config_in_weights
from ppdet_lite.jobs.evaluation import evaluate, evaluation_config
from ppdet_lite.jobs.models import export, predictor
from ppdet_lite.jobs.training import train

__all__ = ["config_in_weights", "evaluate", "evaluation_config", "export", "predictor", "train"]
