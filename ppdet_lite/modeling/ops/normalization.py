"""A normalisation layer and the activation after it."""

from paddle import Tensor, nn

from ppdet_lite.modeling.ops.activation import Activation, activate


def norm_act(x: Tensor, norm: nn.Layer, name: Activation | None) -> Tensor:
    """`activate(norm(x), name)`."""
    return activate(norm(x), name)
