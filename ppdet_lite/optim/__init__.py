"""Learning-rate schedules, the optimizer, and the moving average of the weights."""

from ppdet_lite.paddle_api import load_paddle

load_paddle()

from ppdet_lite.optim.builder import OptimizerBuilder  # noqa: E402
from ppdet_lite.optim.curves import (  # noqa: E402
    CosineDecay,
    CosineRestarts,
    Decay,
    ExpWarmup,
    LinearWarmup,
    OneCycle,
    PiecewiseDecay,
    Warmup,
)
from ppdet_lite.optim.ema import DecayType, ModelEMA  # noqa: E402
from ppdet_lite.optim.optimizer import Optimizer  # noqa: E402
from ppdet_lite.optim.schedule import LearningRate, Schedule  # noqa: E402

__all__ = [
    "CosineDecay",
    "CosineRestarts",
    "Decay",
    "DecayType",
    "ExpWarmup",
    "LearningRate",
    "LinearWarmup",
    "ModelEMA",
    "OneCycle",
    "Optimizer",
    "OptimizerBuilder",
    "PiecewiseDecay",
    "Schedule",
    "Warmup",
]
