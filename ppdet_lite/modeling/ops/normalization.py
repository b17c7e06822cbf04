"""A normalisation layer and the activation after it."""

from paddle import Tensor, nn

from ppdet_lite.modeling.ops import native
from ppdet_lite.modeling.ops.activation import Activation, activate
from ppdet_lite.modeling.ops.channelwise import ACTIVATION_CODES, Channelwise, Statistics


def norm_act(x: Tensor, norm: nn.Layer, name: Activation | None) -> Tensor:
    """`activate(norm(x), name)`; for a BatchNorm2D, in one kernel that keeps only `x`."""
    if not _kernel_applies(x, norm):
        return activate(norm(x), name)
    if name not in ACTIVATION_CODES:
        return activate(norm_act(x, norm, None), name)
    frozen = not norm.training if norm._use_global_stats is None else norm._use_global_stats
    statistics = Statistics(
        not frozen, norm._mean, norm._variance, float(norm._momentum), float(norm._epsilon)
    )
    batch, channels, height, width = x.shape
    shape = (batch, channels, height * width)
    return native.apply(Channelwise, x, norm.weight, norm.bias, shape, name, statistics)


def _kernel_applies(x: Tensor, norm: nn.Layer) -> bool:
    return (
        type(norm) is nn.BatchNorm2D
        and native.accepts(x, norm._mean)
        and norm._data_format == "NCHW"
        # Here Paddle takes the batch's statistics forward, and the running ones backward.
        and (norm.training or norm._use_global_stats is not False)
        and not (norm._forward_pre_hooks or norm._forward_post_hooks)
        and x.ndim == 4
        and x.shape[1] == norm._mean.shape[0]
        and x.size > x.shape[1]  # Paddle lets a single value a channel pass unchanged.
    )
