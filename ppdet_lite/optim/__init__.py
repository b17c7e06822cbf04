"""Learning rate schedules, the optimizer, and the EMA of the weights."""

from ppdet_lite.paddle_api import load_paddle

load_paddle()

from ppdet_lite.optim.builder import OptimizerBuilder  # noqa: E402
from ppdet_lite.optim.ema import ModelEMA  # noqa: E402
from ppdet_lite.optim.learning_rate import LearningRate  # noqa: E402
from ppdet_lite.optim.optimizer import Optimizer  # noqa: E402
from ppdet_lite.optim.schedulers import Decay, Warmup  # noqa: E402

__all__ = ["Decay", "LearningRate", "ModelEMA", "Optimizer", "OptimizerBuilder", "Warmup"]
