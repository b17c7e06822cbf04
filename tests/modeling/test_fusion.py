"""Fusing for evaluation gives the same outputs, and leaves the model as it was."""

import numpy as np
import paddle
import pytest
from paddle import nn

from ppdet_lite.modeling import ops
from ppdet_lite.modeling.inference import fused_context, inference_context
from ppdet_lite.modeling.layers.conv_norm import ConvNorm, RepVggBlock, SeparableConv, group_norm
from ppdet_lite.modeling.ops.native import without_kernels


class Doubled(ConvNorm):
    def forward(self, x):
        return 2 * super().forward(x)


class ReadsParts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.block = ConvNorm(4, 4, 3)

    def forward(self, x):
        return self.block(x, x) + self.block.bn(self.block.conv(x)) * self.block.conv.weight.sum()


def hooked():
    block = ConvNorm(4, 4, act="relu")
    block.bn.register_forward_post_hook(lambda layer, inputs, output: output + 1)
    return block


def exported():
    block = RepVggBlock(4, 4, "relu")
    block.fuse()
    return block


FOLDED = {
    "plain": lambda: ConvNorm(4, 6, 3, 2, act="hard_swish"),
    "grouped": lambda: ConvNorm(4, 6, 3, groups=2, act="mish"),
    "separable": lambda: SeparableConv(4, 4, 5, act="relu6", activate_output=False),
    "repvgg": lambda: RepVggBlock(4, 4, "swish", use_alpha=True),
}
OTHERS = {
    "subclass": lambda: Doubled(4, 4),
    "reads_parts": ReadsParts,
    "hooked": hooked,
    "exported": exported,
    "group_norm": lambda: ConvNorm(4, 32, norm=group_norm),
    "no_affine": lambda: ConvNorm(4, 4, norm=lambda n: nn.BatchNorm2D(n, weight_attr=False)),
    "no_bias": lambda: ConvNorm(4, 4, norm=lambda n: nn.BatchNorm2D(n, bias_attr=False)),
    "batch_stats": lambda: ConvNorm(4, 4, norm=lambda n: nn.BatchNorm2D(n, use_global_stats=False)),
    "dilated": lambda: ops.Conv2D(4, 4, 3, dilation=2),
    "reflected": lambda: ops.Conv2D(4, 4, 3, padding=1, padding_mode="reflect"),
}


def randomize(model, seed):
    rng = np.random.default_rng(seed)
    for name, tensor in model.state_dict().items():
        low = 0.5 if "variance" in name else -1
        tensor.set_value(rng.uniform(low, 1, tensor.shape).astype(np.float32))


def state(model):
    return {name: tensor.numpy().tobytes() for name, tensor in model.state_dict().items()}


@pytest.fixture
def x():
    return paddle.to_tensor(np.random.default_rng(0).standard_normal((2, 4, 9, 8), np.float32))


@pytest.mark.parametrize("name", FOLDED | OTHERS)
def test_outputs_follow_the_weights_and_nothing_changes(name, x):
    model = nn.Sequential((FOLDED | OTHERS)[name]())
    for seed in range(2):
        randomize(model, seed)
        with inference_context(model):
            expected = model(x).numpy()
        before = state(model)
        with fused_context(model):
            assert state(model) == before
            np.testing.assert_allclose(model(x).numpy(), expected, atol=2e-5, rtol=1e-4)
            with without_kernels():
                np.testing.assert_allclose(model(x).numpy(), expected, atol=2e-5, rtol=1e-4)
        assert all(one.training and "forward" not in vars(one) for one in model.sublayers())


@pytest.mark.parametrize("name", FOLDED)
def test_no_batch_norm_runs(name, x, monkeypatch):
    model = FOLDED[name]()
    monkeypatch.delattr(ops, "norm_act")
    with fused_context(model):
        assert model(x).stop_gradient


def test_a_static_graph_keeps_no_folded_weights(x):
    model = nn.Sequential(paddle.jit.to_static(nn.Sequential(ConvNorm(4, 4)), full_graph=True))
    with fused_context(model):
        assert "forward" not in vars(model[0][0])
