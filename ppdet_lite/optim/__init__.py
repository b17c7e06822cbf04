"""Learning-rate schedules, the optimizer, and the moving average of the weights."""

from ppdet_lite.optim.builder import OptimizerBuilder
from ppdet_lite.optim.curves import (
    CosineDecay,
    CosineRestarts,
    Decay,
    ExpWarmup,
    LinearWarmup,
    OneCycle,
    PiecewiseDecay,
    Warmup,
)
from ppdet_lite.optim.ema import DecayType, ModelEMA
from ppdet_lite.optim.optimizer import Optimizer
from ppdet_lite.optim.schedule import LearningRate, Schedule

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
