"""Training, evaluation and prediction with a Paddle model."""

from ppdet_lite.errors import TRAINING_PACKAGES, require_packages
from ppdet_lite.paddle_api import load_paddle

load_paddle()
require_packages(*TRAINING_PACKAGES)

from ppdet_lite.engine.callbacks import (  # noqa: E402
    Callback,
    ComposeCallback,
    Every,
    Run,
    StopTraining,
)
from ppdet_lite.engine.state import State  # noqa: E402
from ppdet_lite.engine.trainer import Trainer  # noqa: E402
from ppdet_lite.objectives.base import Objective  # noqa: E402
from ppdet_lite.objectives.moco import MoCo  # noqa: E402

__all__ = [
    "Callback",
    "ComposeCallback",
    "Every",
    "MoCo",
    "Objective",
    "Run",
    "State",
    "StopTraining",
    "Trainer",
]
