"""A tiny model, and components built from a few lines of config."""

import numpy as np
import paddle
from paddle import nn

from ppdet_lite.config import Config, Workspace


def create(name, **config):
    return Workspace(Config().override(config)).create(name)


class Toy(nn.Layer):
    def __init__(self):
        super().__init__()
        paddle.seed(0)
        self.backbone = nn.Conv2D(2, 3, 1, weight_attr=paddle.ParamAttr(learning_rate=0.5))
        undecayed = paddle.ParamAttr(regularizer=paddle.regularizer.L2Decay(0.0))
        self.norm = nn.BatchNorm2D(3, weight_attr=undecayed)
        self.head = nn.Conv2D(3, 1, 1)
        self.unused = nn.Linear(1, 1)

    def forward(self, x):
        return self.head(self.norm(self.backbone(x)))


def backward(model, seed=0):
    x = np.random.default_rng(seed).normal(size=(4, 2, 3, 3)).astype("float32")
    ((model(paddle.to_tensor(x)) - 1) ** 2).mean().backward()


def train(model, optimizer, steps):
    for step in steps:
        backward(model, step)
        optimizer.clip_gradients()
        optimizer.paddle.step()
        optimizer.paddle.clear_grad(set_to_zero=False)


def ops_in(function, monkeypatch):
    """The names of the Paddle ops that a call dispatches, except views, which run no kernel."""
    calls = []

    def counted(name, op):
        return lambda *args, **kwargs: (calls.append(name), op(*args, **kwargs))[1]

    with monkeypatch.context() as patch:
        for name, op in list(vars(paddle._C_ops).items()):
            if callable(op) and not name.startswith("_") and name not in ("flatten", "reshape"):
                patch.setattr(paddle._C_ops, name, counted(name, op))
        function()
    return calls
