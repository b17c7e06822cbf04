import numpy as np
import paddle
from paddle import nn

from ppdet_lite.modeling.layers.conv_norm import ConvNorm
from ppdet_lite.modeling.layers.init import start_depthwise_as_identity


def test_a_deep_stack_of_depthwise_layers_passes_its_input_on():
    paddle.seed(0)
    stack = nn.Sequential(*(ConvNorm(8, 8, 5, groups=8, act="hard_swish") for _ in range(4)))
    x = paddle.randn([2, 8, 16, 16])

    def correlation():
        return np.corrcoef(x.numpy().ravel(), stack(x).numpy().ravel())[0, 1]

    assert abs(correlation()) < 0.2
    start_depthwise_as_identity(stack)
    assert correlation() > 0.7


def test_other_convolutions_keep_their_weights():
    layers = nn.LayerList([ConvNorm(8, 8, 3), ConvNorm(1, 8, 1)])
    before = [one.numpy() for one in layers.parameters()]
    start_depthwise_as_identity(layers)
    assert all(map(np.array_equal, before, (one.numpy() for one in layers.parameters())))
